#include "client/cli/admin/admin.h"

#include "client/cli/options/target.h"
#include "client/ipc/connection.h"
#include "client/ipc/words.h"
#include "client/output/output.h"

#include <getopt.h>
#include <string.h>

enum {
    OPTION_REASON = OPTION_AFTER_TARGET
};

static Wire__IsolationRule isolation_rule_named(const char *name)
{
    for (Wire__IsolationRule rule = WIRE__ISOLATION_RULE__ISOLATION_AUTO; rule <= WIRE__ISOLATION_RULE__ISOLATION_OFF;
         rule++)
        if (strcasecmp(name, isolation_rule_word(rule)) == 0)
            return rule;
    usage_error("isolation ends with on, auto or off, not '%s', as in `gpuvalet isolation 1 on`", name);
}

static void read_arguments(const struct command *command, int argc, char **argv, Wire__Admin *admin)
{
    bool isolate = admin->verb == WIRE__ADMIN__VERB__ISOLATE;

    while (target_next_option(command, argc, argv) == OPTION_REASON)
        admin->reason = optarg;
    if (isolate && optind == argc)
        usage_error("isolation needs a GPU and on, auto or off, as in `gpuvalet isolation 1 on`");
    if (isolate) {
        admin->has_isolation = true;
        admin->isolation = isolation_rule_named(argv[--argc]);
    }
    TARGET_FILL(*admin, target_finish(argc - optind, argv + optind));
    if (command->operands && admin->n_gpus == 0 && !admin->has_lease)
        usage_error("%s needs a GPU%s, as in `gpuvalet %s 1%s`; `gpuvalet status` lists them", command->name,
                    admin->verb == WIRE__ADMIN__VERB__REVOKE ? " or a --lease" : "", command->name,
                    isolate ? " on" : "");
}

static int send_order(Wire__Admin *admin)
{
    Wire__Request request = WIRE__REQUEST__INIT;
    struct reply reply = REPLY_INIT;

    request.body_case = WIRE__REQUEST__BODY_ADMIN;
    request.admin = admin;
    /* The daemon has deadlines of its own for a hand-over, which can take minutes. */
    int r = connection_ask(NULL, &request, DEADLINE_NEVER, &reply);
    for (size_t i = 0; reply.message && i < reply.message->n_lines; i++)
        printf("%s\n", safe(reply.message->lines[i]));
    reply_free(&reply);
    (void)fflush(stdout);
    return r < 0 ? report_failure(r) : EX_OK;
}

static int administer(const struct command *command, Wire__Admin__Verb verb, int argc, char **argv)
{
    Wire__Admin admin = WIRE__ADMIN__INIT;

    admin.verb = verb;
    read_arguments(command, argc, argv, &admin);
    return send_order(&admin);
}

static int promote(int argc, char **argv)
{
    Wire__Admin admin = WIRE__ADMIN__INIT;
    const char *id = NULL;
    int count = 0;

    for (; command_next_option(&promote_command, argc, argv) != -1; count++)
        id = optarg;
    if (count + argc - optind != 1)
        usage_error("promote needs one waiting lease, as in `gpuvalet promote 12`; `gpuvalet status --all` lists them");
    admin.verb = WIRE__ADMIN__VERB__PROMOTE;
    admin.has_lease = true;
    admin.lease = option_number("the lease", id ? id : argv[optind], 1, UINT64_MAX);
    return send_order(&admin);
}

static int clean(int argc, char **argv)
{
    return administer(&clean_command, WIRE__ADMIN__VERB__CLEAN, argc, argv);
}

static int drain(int argc, char **argv)
{
    return administer(&drain_command, WIRE__ADMIN__VERB__DRAIN, argc, argv);
}

static int resume(int argc, char **argv)
{
    return administer(&resume_command, WIRE__ADMIN__VERB__RESUME, argc, argv);
}

static int revoke_leases(int argc, char **argv)
{
    return administer(&revoke_command, WIRE__ADMIN__VERB__REVOKE, argc, argv);
}

static int isolate(int argc, char **argv)
{
    return administer(&isolation_command, WIRE__ADMIN__VERB__ISOLATE, argc, argv);
}

static int reload(int argc, char **argv)
{
    return administer(&reload_command, WIRE__ADMIN__VERB__RELOAD, argc, argv);
}

#define ALSO_GPUS GPUS_OPTION("another way to name the GPUs")

static const struct command_option plain_options[] = {ALSO_GPUS, {0}};

static const struct command_option drain_options[] = {
    ALSO_GPUS,
    {"reason", OPTION_REASON, "TEXT", "what `gpuvalet status` tells the others"},
    {0},
};

static const struct command_option revoke_options[] = {
    ALSO_GPUS,
    LEASE_OPTION("end this lease, or take it out of the line"),
    {"reason", OPTION_REASON, "TEXT", "what the tenant is told"},
    {0},
};

const struct command clean_command = {
    .name = "clean",
    .summary = "clean a GPU now, which also clears a quarantine",
    .operands = "GPU...",
    .description = "Take GPUs that nobody has through the hand-over again, and wait for the result. A quarantined GPU "
                   "that passes is ready again.",
    .options = plain_options,
    .run = clean,
};

const struct command drain_command = {
    .name = "drain",
    .summary = "take a GPU out of service once its lease ends",
    .operands = "GPU...",
    .description = "Grant no new lease on these GPUs until `gpuvalet resume`. Leases that they have go on; "
                   "`gpuvalet revoke` ends those.",
    .options = drain_options,
    .run = drain,
};

const struct command resume_command = {
    .name = "resume",
    .summary = "put a drained GPU back into service",
    .operands = "GPU...",
    .description = "Put drained GPUs back into service. This accepts the memory errors and retired pages that have "
                   "been found so far.",
    .options = plain_options,
    .run = resume,
};

const struct command revoke_command = {
    .name = "revoke",
    .summary = "end someone's lease",
    .operands = "GPU... | --lease ID",
    .description = "End the leases on these GPUs, or one lease. The tenant's processes on the GPUs get SIGTERM, and "
                   "SIGKILL after a grace period.",
    .options = revoke_options,
    .run = revoke_leases,
};

static const struct command_option promote_options[] = {LEASE_OPTION("another way to name the lease"), {0}};

const struct command promote_command = {
    .name = "promote",
    .summary = "move a waiting request to the front of the line",
    .operands = "LEASE",
    .description = "Make a waiting lease the next to be served. Give the lease's id, not its place. It ends no other "
                   "lease, and its user's limits still apply.",
    .options = promote_options,
    .run = promote,
};

const struct command isolation_command = {
    .name = "isolation",
    .summary = "set a GPU's process isolation",
    .operands = "GPU... on|auto|off",
    .description = "Set the driver's enforce_isolation, which runs one process at a time and cleans in between. "
                   "With auto it is on for brokered leases, and an exclusive native lease runs at full speed.",
    .options = plain_options,
    .run = isolate,
};

const struct command reload_command = {
    .name = "reload",
    .summary = "read the configuration again",
    .description = "Have the daemon read its configuration again. If that has a mistake, the old settings stay.",
    .run = reload,
};
