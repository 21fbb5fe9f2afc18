#include "daemon/config/print.h"

#include "daemon/config/keys.h"

static void print_keys(const struct config *config, const struct config_key *keys, const void *section, FILE *out)
{
    for (const struct config_key *key = keys; key->name; key++) {
        const void *field = (const char *)section + key->offset;

        if (key->type->is_unset && key->type->is_unset(field))
            continue;
        (void)fprintf(out, "%s=", key->name);
        if (key->type->print_names)
            key->type->print_names(&config->names, field, out);
        else
            key->type->print(key, field, out);
        (void)fputc('\n', out);
    }
}

void config_print(const struct config *config, FILE *out)
{
    (void)fputs("[Daemon]\n", out);
    print_keys(config, config_daemon_keys, config, out);
    for (size_t i = 0; i < config->gpu_count; i++) {
        struct gpu_section section = config->gpus[i];

        if (section.clean == CONFIG_UNSET)
            section.clean = config->clean;
        if (section.isolation == CONFIG_UNSET)
            section.isolation = config->isolation;
        (void)fprintf(out, "\n[GPU %s]\n", section.pci);
        print_keys(config, config_gpu_keys, &section, out);
    }
    for (size_t i = 0; i < config->limits_count; i++) {
        const struct limits_section *section = &config->limits_sections[i];

        (void)fputs(config->names.list[section->name].group ? "\n[Group " : "\n[User ", out);
        config_names_print(&config->names, &section->name, 1, out);
        (void)fputs("]\n", out);
        print_keys(config, config_limits_keys, &section->limits, out);
    }
}
