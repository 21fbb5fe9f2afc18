#include "client/cli/doctor/print.h"

#include "client/output/output.h"
#include "client/output/report.h"

#include <string.h>

enum {
    INDENT = 2,
    SEVERITY_COLUMNS = 8,
    CHECK_COLUMNS = 10,
    TEXT_COLUMN = INDENT + SEVERITY_COLUMNS + CHECK_COLUMNS,
};

static const struct {
    const char *word;
    enum colour colour;
} severities[] = {
    [SEVERITY_OK] = {"ok", COLOUR_GREEN},         [SEVERITY_NOTE] = {"note", COLOUR_CYAN},
    [SEVERITY_UNKNOWN] = {"unknown", COLOUR_DIM}, [SEVERITY_WARNING] = {"warning", COLOUR_YELLOW},
    [SEVERITY_PROBLEM] = {"problem", COLOUR_RED},
};

static size_t count_in(const struct findings *findings, enum severity severity)
{
    size_t count = 0;

    for (size_t i = 0; i < findings->count; i++)
        count += findings->list[i].severity == severity;
    return count;
}

static size_t count_all(const struct examination *examination, enum severity severity)
{
    size_t count = count_in(&examination->host, severity);

    for (uint32_t i = 0; i < examination->machine.gpu_count; i++)
        count += count_in(&examination->gpus[i], severity);
    return count;
}

/* The index of the next finding that is severe enough, or the count. */
static size_t next_shown(const struct findings *findings, size_t from, enum severity least)
{
    while (from < findings->count && findings->list[from].severity < least)
        from++;
    return from;
}

static bool any_shown(const struct findings *findings, enum severity least)
{
    return next_shown(findings, 0, least) < findings->count;
}

static void print_findings(const struct findings *findings, enum severity least)
{
    for (size_t i = 0; (i = next_shown(findings, i, least)) < findings->count; i++) {
        const struct finding *finding = &findings->list[i];
        printf("%*s%s%s", INDENT, "",
               paint(severities[finding->severity].colour, pad(severities[finding->severity].word, SEVERITY_COLUMNS)),
               pad(finding->check, CHECK_COLUMNS));
        print_wrapped(stdout, finding->text, TEXT_COLUMN, TEXT_COLUMN, output_columns());
        if (finding->remedy)
            print_wrapped(stdout, format("Remedy: %s", finding->remedy), 0, TEXT_COLUMN, output_columns());
    }
    putchar('\n');
}

static bool gpus_are_alike(const struct examination *examination, uint32_t one, uint32_t other, enum severity least)
{
    const struct findings *left = &examination->gpus[one];
    const struct findings *right = &examination->gpus[other];

    if (strcmp(examination->machine.gpus[one].name, examination->machine.gpus[other].name) != 0)
        return false;
    for (size_t i = 0, j = 0;; i++, j++) {
        i = next_shown(left, i, least);
        j = next_shown(right, j, least);
        if (i == left->count || j == right->count)
            return i == left->count && j == right->count;
        if (strcmp(left->list[i].text, right->list[j].text) != 0 ||
            strcmp(safe(left->list[i].remedy), safe(right->list[j].remedy)) != 0)
            return false;
    }
}

/* Prints a run of GPUs with the same findings once, and returns the first after it. */
static uint32_t print_alike_gpus(const struct examination *examination, uint32_t first, enum severity least)
{
    const struct machine *machine = &examination->machine;
    const char *addresses = machine->gpus[first].pci;
    uint32_t end = first + 1;

    if (!any_shown(&examination->gpus[first], least))
        return end;
    for (; end < machine->gpu_count && gpus_are_alike(examination, first, end, least); end++)
        addresses = format("%s, %s", addresses, machine->gpus[end].pci);
    const char *title = end - first == 1 ? format("GPU %u", first) : format("GPUs %u-%u", first, end - 1);
    printf("%s  ", paint(COLOUR_BOLD, title));
    print_wrapped(stdout, format("%s at %s", machine->gpus[first].name, addresses), strlen(title) + 2,
                  strlen(title) + 2, output_columns());
    print_findings(&examination->gpus[first], least);
    return end;
}

static const char *counted(size_t count, const char *noun)
{
    return format("%zu %s%s", count, noun, count == 1 ? "" : "s");
}

void examination_print(const struct examination *examination, bool verbose)
{
    enum severity least = verbose ? SEVERITY_OK : SEVERITY_WARNING;
    size_t unknown = count_all(examination, SEVERITY_UNKNOWN);

    if (any_shown(&examination->host, least)) {
        printf("%s\n", paint(COLOUR_BOLD, "Host"));
        print_findings(&examination->host, least);
    }
    for (uint32_t next = 0; next < examination->machine.gpu_count;)
        next = print_alike_gpus(examination, next, least);
    printf("%s, %s%s.\n", counted(count_all(examination, SEVERITY_PROBLEM), "problem"),
           counted(count_all(examination, SEVERITY_WARNING), "warning"),
           unknown ? format(", %s not checked", counted(unknown, "thing")) : "");
    if (!verbose)
        printf("`gpuvalet doctor --verbose` shows every check of the host and its %s.\n",
               counted(examination->machine.gpu_count, "GPU"));
}

static void report_findings(json_object *parent, const char *key, const struct findings *findings)
{
    json_object *list = report_list(parent, key);

    for (size_t i = 0; i < findings->count; i++) {
        json_object *item = report_object(list, NULL);
        report_text(item, "check", findings->list[i].check);
        report_text(item, "severity", severities[findings->list[i].severity].word);
        report_text(item, "text", findings->list[i].text);
        report_text(item, "remedy", findings->list[i].remedy);
    }
}

void examination_print_json(const struct examination *examination)
{
    json_object *report = report_new();

    report_number(report, "problems", count_all(examination, SEVERITY_PROBLEM));
    report_number(report, "warnings", count_all(examination, SEVERITY_WARNING));
    report_findings(report, "host", &examination->host);
    json_object *gpus = report_list(report, "gpus");
    for (uint32_t i = 0; i < examination->machine.gpu_count; i++) {
        const struct gpu *gpu = &examination->machine.gpus[i];
        json_object *item = report_object(gpus, NULL);
        report_text(item, "id", format("%u", i));
        report_text(item, "pci", gpu->pci);
        report_text(item, "name", gpu->name);
        report_text(item, "driver", gpu->driver[0] ? gpu->driver : NULL);
        report_number_if(item, "partitions", gpu->partitioned, gpu->partition_count);
        report_findings(item, "findings", &examination->gpus[i]);
    }
    report_print(report, false);
}
