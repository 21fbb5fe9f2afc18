#include "client/cli/doctor/doctor.h"

#include "client/cli/doctor/gpu.h"
#include "client/cli/doctor/host.h"
#include "client/cli/doctor/print.h"

#include "client/ipc/connection.h"
#include "client/output/output.h"
#include "common/base/directory.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    OPTION_ROOT = OPTION_FIRST_FREE,
    DAEMON_TIMEOUT_MS = 10000,
};

static void ask_daemon(struct examination *examination, struct reply *reply)
{
    Wire__StatusQuery query = WIRE__STATUS_QUERY__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;

    /* This host's daemon knows nothing of another machine's tree. */
    if (examination->root[0] && !getenv("GPUVALET_SOCKET"))
        return;
    query.has_fresh = query.fresh = true;
    request.body_case = WIRE__REQUEST__BODY_STATUS;
    request.status = &query;
    if (connection_ask(NULL, &request, deadline_after(DAEMON_TIMEOUT_MS), reply) < 0)
        examination->daemon_error = format("%s", client_error());
    else if (!reply->message->status)
        examination->daemon_error = "gpuvaletd answered without a status";
    else
        examination->status = reply->message->status;
}

/* The gate outlives its daemon, and so does the record of the nodes that it covers. */
static bool has_gate(const struct examination *examination)
{
    return examination->status ? examination->status->enforcing
                               : path_exists("%s/run/gpuvalet/nodes/armed", examination->root);
}

static int examine(struct examination *examination, bool json, bool verbose)
{
    struct reply reply = REPLY_INIT;
    struct error error;

    ask_daemon(examination, &reply);
    /* Opening a gated node would replace the user's last refusal on record with ours, or for root count as a use. */
    if ((has_gate(examination) ? machine_probe_outside_gate : machine_probe)(examination->root, &examination->machine,
                                                                             &error) < 0) {
        say("%s", error.text);
        reply_free(&reply);
        return EX_UNAVAILABLE;
    }
    examine_host(examination);
    for (uint32_t i = 0; i < examination->machine.gpu_count; i++)
        examine_gpu(examination, i);
    if (json)
        examination_print_json(examination);
    else
        examination_print(examination, verbose);
    reply_free(&reply);
    return EX_OK;
}

static int run(int argc, char **argv)
{
    const char *root = "";
    bool json = false;
    bool verbose = false;

    for (int key; (key = command_next_option(&doctor_command, argc, argv)) != -1;) {
        if (key == OPTION_JSON)
            json = true;
        else if (key == 'v')
            verbose = true;
        else if (!optarg[0])
            usage_error("--root takes a directory that holds sys/, not an empty name");
        else
            root = optarg;
    }

    struct examination *examination = must(calloc(1, sizeof(*examination)));
    examination->root = root;
    int status = examine(examination, json, verbose);
    for (size_t i = 0; i < GPU_MAX; i++)
        free(examination->gpus[i].list);
    free(examination->host.list);
    free(examination);
    return status;
}

static const struct command_option options[] = {
    {"verbose", 'v', NULL, "also show the notes and the checks that passed"},
    JSON_OPTION,
    {"root", OPTION_ROOT, "DIR", "look at the sysfs tree in DIR/sys"},
    {0},
};

const struct command doctor_command = {
    .name = "doctor",
    .summary = "show what this host can and cannot guarantee",
    .description = "Check what this host can guarantee, GPU by GPU, and show each problem and warning with its remedy. "
                   "It changes nothing, wakes no GPU, and needs neither privilege nor the daemon. It exits with 0 "
                   "whatever it finds, unless it cannot look at all.",
    .options = options,
    .run = run,
};
