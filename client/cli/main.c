/* The list of commands, and the choice among them. */
#include "client/cli/admin/admin.h"
#include "client/cli/admin/partition.h"
#include "client/cli/admin/slurm.h"
#include "client/cli/doctor/doctor.h"
#include "client/cli/history/history.h"
#include "client/cli/history/receipt.h"
#include "client/cli/jobs/cancel.h"
#include "client/cli/jobs/list.h"
#include "client/cli/jobs/logs.h"
#include "client/cli/jobs/wait.h"
#include "client/cli/lease/env.h"
#include "client/cli/lease/reserve.h"
#include "client/cli/lease/run.h"
#include "client/cli/selftest/selftest.h"
#include "client/cli/status/metrics.h"
#include "client/cli/status/status.h"
#include "client/cli/status/top.h"
#include "client/output/output.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static const struct command *const tenant_commands[] = {
    &status_command,
    &run_command,
    &jobs_command,
    &logs_command,
    &wait_command,
    &cancel_command,
    &reserve_command,
    &extend_command,
    &release_command,
    &env_command,
    &receipt_command,
    &top_command,
    &history_command,
    &metrics_command,
    &selftest_command,
    &doctor_command,
    NULL,
};

static const struct command *const admin_commands[] = {
    &clean_command,     &drain_command,     &resume_command, &revoke_command, &promote_command,
    &isolation_command, &partition_command, &reload_command, &slurm_command,  NULL,
};

static const struct {
    const char *title;
    const struct command *const *commands;
} groups[] = {{"Commands", tenant_commands}, {"Commands for admins", admin_commands}};

#define GROUP_COUNT (sizeof(groups) / sizeof(groups[0]))

static void print_help(void)
{
    printf("Usage: gpuvalet [COMMAND] [OPTION...]\n\n"
           "Share this host's AMD GPUs. Without a command, it shows their status.\n");
    for (size_t i = 0; i < GROUP_COUNT; i++) {
        printf("\n%s:\n", groups[i].title);
        for (const struct command *const *command = groups[i].commands; *command; command++)
            printf("  %-10s %s\n", (*command)->name, (*command)->summary);
    }
    printf("\nSee `gpuvalet COMMAND --help`, `gpuvalet --version` and gpuvalet(1).\n");
}

static const struct command *command_named(const char *name)
{
    const char *valid = "";

    for (size_t i = 0; i < GROUP_COUNT; i++) {
        for (const struct command *const *command = groups[i].commands; *command; command++) {
            if (strcmp((*command)->name, name) == 0)
                return *command;
            valid = format("%s%s%s", valid, *valid ? ", " : "", (*command)->name);
        }
    }
    usage_error("there is no command '%s'; the commands are %s", name, valid);
}

/* A closed standard descriptor would be taken by the daemon's socket. The stand-ins close again when `run` executes. */
static void occupy_closed_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY | O_CLOEXEC) < 0)
            return;
}

static int dispatch(int argc, char **argv)
{
    const char *first = argc > 1 ? argv[1] : "-";

    if (strcmp(first, "--version") == 0) {
        printf("gpuvalet %s\n", GPUVALET_VERSION);
        return EX_OK;
    }
    if (strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0 || strcmp(first, "help") == 0) {
        if (argc > 2)
            command_print_help(command_named(argv[2]));
        else
            print_help();
        return EX_OK;
    }
    if (first[0] == '-')
        return status_command.run(argc, argv);
    return command_named(first)->run(argc - 1, argv + 1);
}

int main(int argc, char **argv)
{
    occupy_closed_standard_descriptors();
    int status = output_finish(dispatch(argc, argv));
    scratch_free();
    return status;
}
