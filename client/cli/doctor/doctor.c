#include "client/cli/doctor/examination.h"

#include "client/cli/options/command.h"
#include "client/ipc/connection.h"
#include "client/output/output.h"
#include "common/base/directory.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    OPTION_ROOT = OPTION_FIRST_FREE,
    DAEMON_PATIENCE_MS = 10000,
};

void finding_add(struct findings *findings, const char *check, enum severity severity, const char *text,
                 const char *remedy)
{
    findings->list = must(reallocarray(findings->list, findings->count + 1, sizeof(findings->list[0])));
    findings->list[findings->count++] = (struct finding){check, severity, text, remedy};
}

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
    if (connection_ask(NULL, &request, deadline_after(DAEMON_PATIENCE_MS), reply) < 0)
        examination->daemon_error = format("%s", gpuvalet_error());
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

static int examine(struct examination *examination, bool json)
{
    struct reply reply = REPLY_INIT;
    struct error error;

    ask_daemon(examination, &reply);
    /* A refusal of ours would take the place of the user's, and for root the GPU would count as used. */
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
        examination_print(examination);
    reply_free(&reply);
    return EX_OK;
}

static int run(int argc, char **argv)
{
    const char *root = "";
    bool json = false;

    for (int key; (key = command_next_option(&doctor_command, argc, argv)) != -1;) {
        if (key == OPTION_JSON)
            json = true;
        else if (!optarg[0])
            usage_error("--root takes a directory that holds sys/, not an empty name");
        else
            root = optarg;
    }

    struct examination *examination = must(calloc(1, sizeof(*examination)));
    examination->root = root;
    int status = examine(examination, json);
    for (size_t i = 0; i < GPU_MAX; i++)
        free(examination->gpus[i].list);
    free(examination->host.list);
    free(examination);
    return status;
}

const struct command doctor_command = {
    .name = "doctor",
    .summary = "show what this host can and cannot guarantee",
    .description =
        "Show what this host can and cannot guarantee, GPU by GPU, with a remedy for each shortcoming. It "
        "changes nothing, wakes no GPU, and needs neither privilege nor the daemon. It exits with 0 whatever "
        "it finds, unless it cannot look at all.",
    .options = (const struct command_option[]){JSON_OPTION,
                                               {"root", OPTION_ROOT, "DIR", "look at the sysfs tree in DIR/sys"},
                                               {0}},
    .run = run,
};
