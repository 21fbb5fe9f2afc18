#include "daemon/tasks/users/notify_command.h"

#include "common/base/escape.h"
#include "common/base/scope.h"
#include "daemon/host/process/child.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define SETENV "--setenv="

enum {
    VARIABLES = 6,
    VARIABLE_SIZE = 1100,
    CANNOT_RUN = 127
};

/* Each is an option of systemd-run, with an entry for an environment after SETENV. */
struct variables {
    char options[VARIABLES][VARIABLE_SIZE];
};

static void set_text(char *option, const char *name, const char *text)
{
    text_format(option, VARIABLE_SIZE, SETENV "GPUVALET_%s=", name);
    text_escape(option + strlen(option), VARIABLE_SIZE - strlen(option), text);
}

static void set_variables(const struct notify_command_input *input, struct variables *variables)
{
    set_text(variables->options[0], "EVENT", input->event);
    set_text(variables->options[1], "USER", input->user);
    set_text(variables->options[2], "GPUS", input->gpus);
    set_text(variables->options[3], "NOTE", input->note);
    text_format(variables->options[4], VARIABLE_SIZE, SETENV "GPUVALET_UID=%u", input->uid);
    text_format(variables->options[5], VARIABLE_SIZE, SETENV "GPUVALET_LEASE=%" PRIu64, input->lease_id);
}

/* A child of the daemon would be in its sandbox, where no mailer works. So systemd runs the command, as a service.
 * systemd-run itself looks for its program from inside the sandbox, which hides /root and /home, so it is given env. */
static void run_as_service(const char *program, struct variables *variables)
{
    char limit[48];

    TEXT_FORMAT(limit, "--property=RuntimeMaxSec=%d", NOTIFY_COMMAND_SECONDS);
    execlp("systemd-run", "systemd-run", "--quiet", "--pipe", "--collect",
           "--description=gpuvalet's NotifyCommand=", limit, "--property=TimeoutStopSec=5", variables->options[0],
           variables->options[1], variables->options[2], variables->options[3], variables->options[4],
           variables->options[5], "env", program, (char *)NULL);
}

/* A daemon on a recorded tree is no service, and may have no privilege. */
static void run_as_child(const char *program, struct variables *variables)
{
    for (size_t i = 0; i < VARIABLES; i++)
        putenv(variables->options[i] + strlen(SETENV));
    execl(program, program, (char *)NULL);
}

static int work(const struct host *host, const void *in, void *out, struct error *error)
{
    const struct notify_command_input *input = in;
    struct variables variables;
    char line[2 * sizeof(input->text)]; /* an empty pipe takes it whole */
    int ends[2];
    int status;

    (void)out;
    set_variables(input, &variables);
    text_escape(line, sizeof(line), input->text);
    if (pipe2(ends, O_CLOEXEC) < 0 || dprintf(ends[1], "%s\n", line) < 0 || dup2(ends[0], STDIN_FILENO) < 0)
        return error_set(error, -errno, "cannot run it: %m");
    close(ends[1]);

    pid_t child = process_fork_mortal();
    if (child == 0) {
        (host->options.root[0] ? run_as_child : run_as_service)(input->program, &variables);
        _exit(CANNOT_RUN);
    }
    if (waitpid(child, &status, 0) < 0 || !WIFEXITED(status))
        return error_set(error, -EIO, "it was killed");
    return status ? error_set(error, -EIO, "it exited with %d", WEXITSTATUS(status)) : 0;
}

const struct task_kind notify_command_task = {
    .what = "the command", .input_size = sizeof(struct notify_command_input), .work = work};
