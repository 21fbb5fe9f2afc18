#include "client/slurm/scontrol.h"

#include "client/ipc/error.h"
#include "client/output/output.h"
#include "client/slurm/conf.h"
#include "common/base/file.h"
#include "common/base/scope.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/wait.h>
#include <sysexits.h>

#define USUAL_PATH "/usr/local/bin:/usr/bin:/bin:/opt/slurm/bin"

enum {
    TIMEOUT_S = 60
};

static pid_t parent_of(pid_t pid)
{
    char status[1024];
    const char *field =
        file_read(status, sizeof(status), "/proc/%d/status", pid) > 0 ? strstr(status, "\nPPid:") : NULL;

    return field ? (pid_t)strtol(field + strlen("\nPPid:"), NULL, 10) : 0;
}

/* Sites install Slurm under any prefix, and may run the hook from scripts of their own. */
static const char *search_path(void)
{
    for (pid_t pid = getppid(); pid > 0; pid = parent_of(pid)) {
        char program[PATH_MAX] = "";

        if (readlink(format("/proc/%d/exe", pid), program, sizeof(program) - 1) > 0 &&
            (strstr(program, "/sbin/slurmd") || strstr(program, "/sbin/slurmstepd")))
            return format("%s:" USUAL_PATH, path_beside(program, "../bin"));
    }
    return USUAL_PATH;
}

static pid_t start(const char *const *arguments, int output)
{
    pid_t child = fork();

    if (child == 0) {
        alarm(TIMEOUT_S);
        /* slurmd gives its scripts no PATH. */
        setenv("PATH", search_path(), 0);
        dup2(output, STDOUT_FILENO);
        execvp("scontrol", (char *const *)arguments);
        say("cannot run scontrol: %s; set PATH in a script that runs this one", strerror(errno));
        _exit(EX_UNAVAILABLE);
    }
    return child;
}

static bool succeeds(pid_t child)
{
    int status = 0;

    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

int scontrol_version(void)
{
    char line[128] = "";
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return client_fail(-errno, "cannot run scontrol: %m");
    AUTO_CLOSE int reader = ends[0];
    pid_t child = start((const char *[]){"scontrol", "--version", NULL}, ends[1]);
    close(ends[1]);
    bool answered = succeeds(child) && read(reader, line, sizeof(line) - 1) > 0;

    /* "slurm 26.05.5", or from Debian "slurm-wlm 26.05.5". */
    char *end;
    unsigned long year = strtoul(line + strcspn(line, " "), &end, 10);
    unsigned long month = *end == '.' ? strtoul(end + 1, NULL, 10) : 0;
    if (!answered || year < 1 || year > 99 || month < 1 || month > 12)
        return client_fail(-ENOTSUP, "`scontrol --version` gave no version, on which the name of a job's cgroup "
                                     "depends; run the hooks from a script that puts Slurm's scontrol in PATH");
    return (int)(year * 100 + month);
}

void scontrol_drain(const char *node, const char *reason)
{
    const char *arguments[] = {
        "scontrol", "update", format("NodeName=%s", node), "State=DRAIN", format("Reason=\"gpuvalet: %s\"", reason),
        NULL};

    if (!succeeds(start(arguments, STDOUT_FILENO)))
        say("Slurm was not told that reason, and will drain %s with one of its own", node);
}
