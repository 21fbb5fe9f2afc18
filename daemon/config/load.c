#include "daemon/config/load.h"

#include "common/base/scope.h"
#include "daemon/config/keys.h"
#include "daemon/config/lines.h"

#include <ini.h>
#include <string.h>
#include <sys/stat.h>

#define VALID_SECTIONS "[Daemon], [GPU 0000:26:00.0], [User NAME] or [Group NAME]"

/* For each key of a section, the line that set it, or 0. */
typedef unsigned key_lines[CONFIG_KEYS_MAX];

struct section {
    const char *title;
    const struct config_key *keys; /* NULL before the first section */
    void *fields;
    unsigned *set_at;
};

struct loader {
    struct config config;
    struct config_lines lines;
    struct section section;
    key_lines daemon_set_at;
    key_lines gpu_set_at[GPU_MAX];
    key_lines limits_set_at[CONFIG_LIMITS_MAX];
    int result;
    struct error *error;
};

static int enter_gpu(struct loader *loader, const char *address)
{
    struct config *config = &loader->config;
    struct gpu_section fresh = {.mode = CONFIG_UNSET,
                                .clean = CONFIG_UNSET,
                                .isolation = CONFIG_UNSET,
                                .verify = CONFIG_UNSET,
                                .scheduler = CONFIG_UNSET,
                                .slicing = CONFIG_UNSET};
    size_t index = 0;

    if (pci_address_parse(address, fresh.pci) < 0)
        return error_set(
            loader->error, -EINVAL,
            "\"%s\" is not a PCI address; write [GPU 0000:26:00.0] with the address that `lspci -D` shows, "
            "since a GPU's number can change",
            address);
    while (index < config->gpu_count && strcmp(config->gpus[index].pci, fresh.pci) != 0)
        index++;
    if (index == GPU_MAX)
        return error_set(loader->error, -E2BIG, "too many [GPU] sections; the most is %d", GPU_MAX);
    if (index == config->gpu_count)
        config->gpus[config->gpu_count++] = fresh;
    loader->section = (struct section){"[GPU]", config_gpu_keys, &config->gpus[index], loader->gpu_set_at[index]};
    return 0;
}

static bool is_quoted(const char *text)
{
    return (*text == '"' || *text == '\'') && strchr(text + 1, *text) == text + strlen(text) - 1;
}

static char *unquote(char *text)
{
    if (!is_quoted(text))
        return text;
    text[strlen(text) - 1] = '\0';
    return config_trim(text + 1);
}

static int enter_limits(struct loader *loader, char *name, bool group)
{
    struct config *config = &loader->config;
    struct limits_section *sections = config->limits_sections;
    struct limits_section fresh = {.limits = CONFIG_UNSET_LIMITS};
    const char *title = group ? "[Group]" : "[User]";
    size_t index = 0;

    int result = config_names_add(&config->names, unquote(name), group, &fresh.name, loader->error);
    if (result < 0)
        return result;
    if (!group && config->names.list[fresh.name].state == NAME_LOCAL && config->names.list[fresh.name].id == 0)
        return error_set(loader->error, -EINVAL, "limits never apply to root; remove this section");
    while (index < config->limits_count && sections[index].name != fresh.name)
        index++;
    if (index == CONFIG_LIMITS_MAX)
        return error_set(loader->error, -E2BIG, "too many [User] and [Group] sections; the most is %d",
                         CONFIG_LIMITS_MAX);
    if (index == config->limits_count)
        sections[config->limits_count++] = fresh;
    loader->section =
        (struct section){title, config_limits_keys, &sections[index].limits, loader->limits_set_at[index]};
    return 0;
}

/* inih would cut a long title short, and pass over a section without keys, so titles are read here. */
static int enter_section(struct loader *loader, char *line)
{
    char *end = strchr(line, ']');

    if (!end || end[1])
        return error_set(loader->error, -EINVAL,
                         "\"%s\" is not a section's title; write " VALID_SECTIONS ", alone on its line", line);
    *end = '\0';
    char *name = config_trim(line + 1);
    const char *kind = strsep(&name, " ");
    if (strcasecmp(kind, "Daemon") == 0 && !name) {
        loader->section = (struct section){"[Daemon]", config_daemon_keys, &loader->config, loader->daemon_set_at};
        return 0;
    }
    if (strcasecmp(kind, "GPU") == 0 && name)
        return enter_gpu(loader, name);
    if (strcasecmp(kind, "User") == 0 && name)
        return enter_limits(loader, name, false);
    if (strcasecmp(kind, "Group") == 0 && name)
        return enter_limits(loader, name, true);
    return error_set(loader->error, -EINVAL, "unknown section [%s%s%s]; write " VALID_SECTIONS, kind, name ? " " : "",
                     name ? name : "");
}

static int refuse_key(const struct loader *loader, const char *name)
{
    char valid[sizeof(loader->error->text)] = "";

    for (const struct config_key *key = loader->section.keys; key->name; key++)
        TEXT_APPEND(valid, "%s%s", valid[0] ? " " : "", key->name);
    /* The message must also hold the file's name and the line. */
    if (strlen(valid) > sizeof(valid) / 2) {
        valid[0] = '\0';
        for (const struct config_key *key = loader->section.keys; key->name; key++)
            if (strncasecmp(key->name, name, 1) == 0)
                TEXT_APPEND(valid, "%s%s", valid[0] ? ", " : ", among them ", key->name);
        return error_set(loader->error, -EINVAL, "unknown key \"%s\" in %s; gpuvalet.conf(5) lists its keys%s", name,
                         loader->section.title, valid);
    }
    return error_set(loader->error, -EINVAL, "unknown key \"%s\" in %s; its keys are %s", name, loader->section.title,
                     valid);
}

static int check_section(const struct loader *loader)
{
    const struct gpu_section *gpu = loader->section.fields;

    if (loader->section.keys == config_gpu_keys && gpu->mode == MODE_IGNORE && gpu->service[0])
        return error_set(loader->error, -EINVAL,
                         "GPU %s has Mode=ignore, so it cannot be leased to Service=%s; remove one of the two",
                         gpu->pci, gpu->service);
    return 0;
}

static int set_key(struct loader *loader, const struct config_key *key, const char *text)
{
    unsigned *set_at = &loader->section.set_at[key - loader->section.keys];
    void *field = (char *)loader->section.fields + key->offset;
    AUTO_FREE void *parsed = calloc(1, key->size);
    AUTO_FREE char *copy = strdup(text);

    if (!parsed || !copy)
        return error_set(loader->error, -ENOMEM, "%m");
    const struct config_value value = {key, unquote(copy), is_quoted(text), &loader->config.names};
    int result = key->type->parse(&value, parsed, loader->error);
    if (result < 0)
        return result;
    if (*set_at && memcmp(field, parsed, key->size) != 0)
        return error_set(loader->error, -EINVAL, "%s=%s differs from %s= on line %u; keep one of the two lines",
                         key->name, text, key->name, *set_at);
    memcpy(field, parsed, key->size);
    *set_at = loader->lines.number;
    return check_section(loader);
}

static int on_key(void *context, const char *section __attribute__((unused)), const char *name, const char *text)
{
    struct loader *loader = context;
    const struct config_key *key = loader->section.keys;

    while (key->name && strcasecmp(key->name, name) != 0)
        key++;
    loader->result = key->name ? set_key(loader, key, text) : refuse_key(loader, name);
    return loader->result == 0;
}

static int check_assignment(const struct loader *loader, const char *line, size_t longest)
{
    if (strlen(line) > longest)
        return error_set(loader->error, -E2BIG,
                         "the line is too long; the most is %zu characters, so name a group in place of many users",
                         longest);
    if (!strchr(line, '='))
        return error_set(loader->error, -EINVAL,
                         "cannot read \"%s\"; write Key=value, a [Section], or # before a comment", line);
    if (!loader->section.keys)
        return error_set(loader->error, -EINVAL, "\"%s\" is in no section; put it under " VALID_SECTIONS, line);
    return 0;
}

/* Feeds inih one whole assignment at a time, and ends the file at the first error. */
static char *next_assignment(char *buffer, int size, void *context)
{
    struct loader *loader = context;

    while (loader->result == 0) {
        char *line;

        loader->result = config_lines_next(&loader->lines, &line, loader->error);
        if (loader->result < 0 || !line)
            break;
        if (line[0] == '[') {
            loader->result = enter_section(loader, line);
            continue;
        }
        /* inih keeps room for CR, LF and NUL. */
        loader->result = check_assignment(loader, line, (size_t)size - 3);
        if (loader->result == 0) {
            text_format(buffer, (size_t)size, "%s\n", line);
            return buffer;
        }
    }
    return NULL;
}

static int parse_file(struct loader *loader, const char *path, bool required)
{
    struct stat link;
    int result = config_lines_open(&loader->lines, path, loader->error);

    /* A link that leads nowhere is a configuration that went missing, not the wish for defaults. */
    if (result == -ENOENT && !required && lstat(path, &link) < 0)
        return 0;
    if (result < 0)
        return result;
    if (ini_parse_stream(next_assignment, loader, on_key, loader) != 0 && loader->result == 0)
        return error_set(loader->error, -EINVAL, "%s: a line is not of the form Key=value", path);
    if (loader->result < 0)
        return error_set(loader->error, loader->result, "%s:%u: %s", path, loader->lines.number, loader->error->text);
    return 0;
}

int config_load(const char *path, bool required, struct config *config, struct error *error)
{
    AUTO_FREE struct loader *loader = calloc(1, sizeof(*loader));

    if (!loader)
        return error_set(error, -ENOMEM, "%s: cannot read the configuration: %m", path);
    config_defaults(&loader->config);
    loader->error = error;
    int result = parse_file(loader, path, required);
    free(loader->lines.text);
    if (result == 0)
        *config = loader->config;
    return result;
}
