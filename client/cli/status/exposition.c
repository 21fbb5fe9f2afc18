#include "client/cli/status/exposition.h"

#include "client/output/output.h"

#include <assert.h>
#include <inttypes.h>

struct labels labels_with(struct labels labels, const char *name, const char *value)
{
    assert(labels.count < LABELS_MAX);
    labels.list[labels.count++] = (struct label){name, value ? value : ""};
    return labels;
}

struct exposition exposition_start(bool json)
{
    json_object *report = json ? report_new() : NULL;

    return (struct exposition){.report = report, .families = json ? report_list(report, "metrics") : NULL};
}

void exposition_finish(struct exposition *exposition)
{
    if (exposition->report)
        report_print(exposition->report, false);
}

void exposition_family(struct exposition *exposition, const char *name, const char *type, const char *help)
{
    exposition->family = format("gpuvalet_%s", name);
    if (!exposition->report) {
        printf("# HELP %s %s\n# TYPE %s %s\n", exposition->family, help, exposition->family, type);
        return;
    }
    json_object *family = report_object(exposition->families, NULL);
    report_text(family, "name", exposition->family);
    report_text(family, "type", type);
    report_text(family, "help", help);
    exposition->samples = report_list(family, "samples");
}

/* The format wants UTF-8 and a person may read it on a terminal, so controls and stray bytes are spelled out first. */
static void print_label(const struct label *label)
{
    printf("%s=\"", label->name);
    for (const char *text = safe(label->value); *text; text++) {
        if (*text == '"' || *text == '\\')
            putchar('\\');
        putchar(*text);
    }
    putchar('"');
}

static void print_sample(const char *name, const struct labels *labels, const char *value)
{
    printf("%s", name);
    for (size_t i = 0; i < labels->count; i++) {
        putchar(i == 0 ? '{' : ',');
        print_label(&labels->list[i]);
    }
    printf("%s %s\n", labels->count ? "}" : "", value);
}

static json_object *report_sample(json_object *samples, const char *name, const struct labels *labels)
{
    json_object *sample = report_object(samples, NULL);

    report_text(sample, "name", name);
    json_object *object = report_object(sample, "labels");
    for (size_t i = 0; i < labels->count; i++)
        report_text(object, labels->list[i].name, labels->list[i].value);
    return sample;
}

void exposition_number(struct exposition *exposition, const char *suffix, struct labels labels, uint64_t value)
{
    const char *name = format("%s%s", exposition->family, suffix);

    if (exposition->report)
        report_number(report_sample(exposition->samples, name, &labels), "value", value);
    else
        print_sample(name, &labels, format("%" PRIu64, value));
}

void exposition_seconds(struct exposition *exposition, const char *suffix, struct labels labels, uint64_t milliseconds)
{
    const char *name = format("%s%s", exposition->family, suffix);
    const char *text = seconds_text(milliseconds);

    if (!exposition->report) {
        print_sample(name, &labels, text);
        return;
    }
    json_object *sample = report_sample(exposition->samples, name, &labels);
    json_object *value = must(json_object_new_double_s((double)milliseconds / 1000, text));
    must(json_object_object_add(sample, "value", value) < 0 ? NULL : sample);
}

const char *seconds_text(uint64_t milliseconds)
{
    uint64_t fraction = milliseconds % 1000;
    int digits = 3;

    for (; digits > 0 && fraction % 10 == 0; digits--)
        fraction /= 10;
    return format("%" PRIu64 "%s%.*" PRIu64, milliseconds / 1000, digits ? "." : "", digits, fraction);
}
