#include "client/cli/admin/partition.h"

#include "client/ipc/connection.h"
#include "client/output/output.h"
#include "client/output/report.h"

#include <errno.h>
#include <getopt.h>
#include <poll.h>

enum {
    OPTION_WAIT = OPTION_FIRST_FREE,
    RETRY_MS = 100
};

static const char *memory_name(uint32_t memory)
{
    return memory ? format("NPS%u", memory) : NULL;
}

static void print_json(const Wire__Partitioning *modes)
{
    json_object *report = report_new();

    report_text(report, "id", format("%u", modes->gpu));
    report_text(report, "pci", modes->pci);
    report_number(report, "partitions", modes->partitions);
    report_text(report, "compute", modes->compute);
    report_text(report, "memory", memory_name(modes->memory));
    report_text(report, "pending_memory", memory_name(modes->pending_memory));
    json_object *list = report_list(report, "compute_modes");
    for (size_t i = 0; i < modes->n_compute_modes; i++)
        report_text(list, NULL, modes->compute_modes[i]);
    list = report_list(report, "memory_modes");
    for (size_t i = 0; i < modes->n_memory_modes; i++)
        report_text(list, NULL, memory_name(modes->memory_modes[i]));
    report_text(report, "reason", modes->remark);
    report_print(report, false);
}

static void print_line(const char *text)
{
    print_wrapped(stdout, text, 0, 2, output_columns());
}

static void print_text(const Wire__Partitioning *modes)
{
    const char *compute = "";
    const char *memory = modes->n_memory_modes ? "" : " this driver cannot change it";

    if (modes->remark) {
        print_line(format("GPU %u (%s) cannot be partitioned here: %s.", modes->gpu, modes->pci, modes->remark));
        return;
    }
    for (size_t i = 0; i < modes->n_compute_modes; i++)
        compute = format("%s%s %s", compute, i ? "," : "", modes->compute_modes[i]);
    for (size_t i = 0; i < modes->n_memory_modes; i++)
        memory = format("%s%s %s", memory, i ? "," : "", memory_name(modes->memory_modes[i]));
    print_line(format("GPU %u (%s) is in %s%s, with %u partition%s.", modes->gpu, modes->pci, safe(modes->compute),
                      modes->memory ? format(" and NPS%u", modes->memory) : "", modes->partitions,
                      modes->partitions == 1 ? "" : "s"));
    print_line(format("Compute modes:%s", compute));
    print_line(format("Memory modes:%s", memory));
    if (modes->pending_memory)
        print_line(
            format("NPS%u takes effect on every GPU linked to this one when amdgpu is next loaded, which gpuvalet "
                   "never does: drain all GPUs, run `modprobe -r amdgpu && modprobe amdgpu`, and then set the "
                   "compute mode again.",
                   modes->pending_memory));
}

/* A daemon that restarts forgets a switch that waits, so the request is sent again with what is left of the wait. */
static int ask(Wire__Request *request, struct reply *reply)
{
    Wire__Partition *switching = request->partition;
    uint64_t give_up_at = deadline_after(switching->wait_ms);
    int r = connection_ask(NULL, request, DEADLINE_NEVER, reply);

    if (r != -ECONNRESET || switching->wait_ms == 0)
        return r;
    while (r == -ECONNRESET || r == -ECONNREFUSED || r == -ETIMEDOUT) {
        (void)poll(NULL, 0, RETRY_MS);
        uint64_t now = deadline_after(0);
        if (now >= give_up_at)
            return client_fail(-EBUSY,
                               "the wait ran out while gpuvaletd was away; `gpuvalet partition %s` shows "
                               "whether the GPU was switched",
                               switching->gpu);
        if (give_up_at != DEADLINE_NEVER)
            switching->wait_ms = give_up_at - now;
        r = connection_ask(NULL, request, DEADLINE_NEVER, reply);
    }
    return r;
}

static int partition(int argc, char **argv)
{
    Wire__Partition switching = WIRE__PARTITION__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;
    struct reply reply = REPLY_INIT;
    bool json = false;

    for (int option; (option = command_next_option(&partition_command, argc, argv)) != -1;) {
        json |= option == OPTION_JSON;
        if (option == OPTION_WAIT) {
            switching.has_wait_ms = true;
            switching.wait_ms = option_duration("--wait", optarg);
        }
    }
    if (optind == argc)
        usage_error("partition needs a GPU, as in `gpuvalet partition 1` or `gpuvalet partition 1 CPX`");
    switching.gpu = argv[optind];
    while (++optind < argc)
        switching.mode =
            (char *)format("%s%s%s", switching.mode ? switching.mode : "", switching.mode ? " " : "", argv[optind]);
    request.body_case = WIRE__REQUEST__BODY_PARTITION;
    request.partition = &switching;
    int r = ask(&request, &reply);
    if (r >= 0 && reply.message->partitioning)
        (json ? print_json : print_text)(reply.message->partitioning);
    reply_free(&reply);
    return r < 0 ? report_failure(r) : EX_OK;
}

static const struct command_option options[] = {
    {"wait", OPTION_WAIT, "DUR",
     "wait so long for the GPU's leases to end, granting no new one meanwhile (default: 0)"},
    JSON_OPTION,
    {0},
};

const struct command partition_command = {
    .name = "partition",
    .summary = "show a GPU's partition modes, or switch them",
    .operands = "GPU [MODE]",
    .description = "Show how a GPU is split and how it could be, which anyone may. With a mode such as CPX or "
                   "CPX,NPS4, drain the GPU, switch it, and wait until its new partitions are clean.",
    .options = options,
    .run = partition,
};
