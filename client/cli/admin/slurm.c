#include "client/cli/admin/slurm.h"

#include "client/slurm/gres.h"
#include "client/slurm/hooks.h"
#include "client/slurm/scontrol.h"

#include "client/ipc/error.h"
#include "client/output/output.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

enum {
    OPTION_WAIT = OPTION_FIRST_FREE,
    OPTION_NODE,
    OPTION_ROOT
};

enum {
    DEFAULT_WAIT_MS = 5 * 60 * 1000, /* outlasts a hand-over with the daemon's default deadlines */
    SLUID_LENGTH = 14
};

static const char *from_slurmd(const char *verb, const char *name)
{
    const char *value = getenv(name);

    if (!value || !*value)
        usage_error("%s is not set: `gpuvalet slurm %s` is for slurmd to run, through %s/slurm-%s in slurm.conf", name,
                    verb, GPUVALET_LIBEXECDIR, verb);
    return value;
}

/* It becomes part of a path. */
static const char *read_sluid(void)
{
    const char *text = getenv("SLURM_JOB_SLUID");

    if (text && (text[0] != 's' || strlen(text) != SLUID_LENGTH ||
                 text[1 + strspn(text + 1, "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ")]))
        usage_error("SLURM_JOB_SLUID must be such as s8FXJCCS3F9Z00, not '%s'", text);
    return text;
}

static struct slurm_job read_job(const char *verb)
{
    const char *gpus = getenv("SLURM_JOB_GPUS");
    struct slurm_job job = {.gpus = gpus ? gpus : "", .user = getenv("SLURM_JOB_USER")};

    job.id = (uint32_t)option_number("SLURM_JOB_ID", from_slurmd(verb, "SLURM_JOB_ID"), 1, UINT32_MAX);
    job.uid = (uint32_t)option_number("SLURM_JOB_UID", from_slurmd(verb, "SLURM_JOB_UID"), 0, UINT32_MAX - 1);
    job.node = from_slurmd(verb, "SLURMD_NODENAME");
    job.slurm_conf = from_slurmd(verb, "SLURM_CONF");
    job.sluid = read_sluid();
    return job;
}

static int run_hook(const char *verb, uint64_t wait_ms)
{
    struct slurm_job job = read_job(verb);
    int r = (strcmp(verb, "prolog") == 0 ? slurm_prolog : slurm_epilog)(&job, wait_ms);

    if (r >= 0)
        return EX_OK;
    /* sinfo shows only the start of a reason. */
    int status = report_failure(client_fail(r, "%s (%s of job %u)", client_error(), verb, job.id));
    scontrol_drain(job.node, client_error());
    return status;
}

static const char *node_name(const char *text)
{
    if (!*text || text[strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.,[]")])
        usage_error("--node takes a name or a list as in slurm.conf, such as gpu01 or gpu[01-16], not '%s'", text);
    return text;
}

static int slurm(int argc, char **argv)
{
    const char *node = NULL;
    const char *root = NULL;
    uint64_t wait_ms = 0;

    for (int option; (option = command_next_option(&slurm_command, argc, argv)) != -1;) {
        if (option == OPTION_WAIT)
            wait_ms = option_length("--wait", optarg);
        else if (option == OPTION_NODE)
            node = node_name(optarg);
        else if (option == OPTION_ROOT)
            root = optarg;
    }

    const char *verb = optind + 1 == argc ? argv[optind] : "";
    if (strcmp(verb, "gres") == 0) {
        if (wait_ms)
            usage_error("--wait is for prolog and epilog, not for gres");
        int r = slurm_print_gres(node, root ? root : "");
        return r < 0 ? report_failure(r) : EX_OK;
    }
    if (strcmp(verb, "prolog") != 0 && strcmp(verb, "epilog") != 0)
        usage_error("slurm takes one of prolog, epilog and gres, as in `gpuvalet slurm gres`");
    if (node || root)
        usage_error("%s is for gres, not for %s", node ? "--node" : "--root", verb);
    return run_hook(verb, wait_ms ? wait_ms : DEFAULT_WAIT_MS);
}

static const struct command_option options[] = {
    {"wait", OPTION_WAIT, "DUR", "prolog, epilog: wait so long for a hand-over (default: 5m)"},
    {"node", OPTION_NODE, "NAME", "gres: begin each line with NodeName=NAME, for a file that nodes share"},
    {"root", OPTION_ROOT, "DIR", "gres: read the CPUs' layout from DIR/sys"},
    {0},
};

const struct command slurm_command = {
    .name = "slurm",
    .summary = "hand GPUs over between Slurm's jobs",
    .operands = "prolog|epilog|gres",
    .description = "gres prints a gres.conf for the GPUs that have Scheduler=yes. slurmd runs the other two: prolog "
                   "leases a job's GPUs to its cgroup, and epilog takes them back and waits until they are clean. "
                   "Each is safe to repeat, and on a failure drains the node with the reason.",
    .options = options,
    .run = slurm,
};
