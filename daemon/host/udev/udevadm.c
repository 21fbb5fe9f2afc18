#include "daemon/host/udev/udevadm.h"

#include "common/base/deadline.h"
#include "common/base/directory.h"
#include "common/base/scope.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>

static int start(const char *const *argv, int output, pid_t *pid)
{
    static const char *const no_environment[] = {NULL};
    const char *program = path_exists("/usr/bin/udevadm") ? "/usr/bin/udevadm" : "/bin/udevadm";
    posix_spawn_file_actions_t actions;
    int r = posix_spawn_file_actions_init(&actions);

    if (r)
        return -r;
    r = posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    if (!r)
        r = posix_spawn(pid, program, &actions, NULL, (char *const *)argv, (char *const *)no_environment);
    posix_spawn_file_actions_destroy(&actions);
    return -r;
}

/* Keeps as much of the output as fits. */
static int read_to_end(int output, int timeout_ms, char *text, size_t size)
{
    uint64_t deadline = deadline_after((uint64_t)timeout_ms);

    for (int left; (left = deadline_left(deadline)) > 0;) {
        char more[256];
        int ready = poll(&(struct pollfd){.fd = output, .events = POLLIN}, 1, left);

        if (ready < 0 && errno != EINTR)
            return -errno;
        if (ready <= 0)
            continue;
        ssize_t got = read(output, more, sizeof(more));
        if (got <= 0)
            return got < 0 ? -errno : 0;
        text_append(text, size, "%.*s", (int)got, more);
    }
    return -ETIMEDOUT;
}

int udevadm_run(const char *const *argv, int timeout_ms, struct error *error)
{
    char output_text[200] = "";
    int ends[2];
    int status = 0;
    pid_t pid = 0;

    if (!path_exists("/run/udev/control"))
        return error_set(error, -ENOENT, "udev is not running");
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_set(error, -errno, "cannot run udevadm: %m");
    AUTO_CLOSE int output = ends[0];
    int result = start(argv, ends[1], &pid);
    close(ends[1]);
    if (result < 0)
        return error_set(error, result, "cannot run udevadm: %m");
    result = read_to_end(output, timeout_ms, output_text, sizeof(output_text));
    if (result < 0)
        kill(pid, SIGKILL);
    (void)TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    if (result < 0)
        return error_set(error, result, "`udevadm %s` did not finish: %m", argv[1]);
    if (status != 0)
        return error_set(error, -EIO, "`udevadm %s` failed: %.*s", argv[1], (int)strcspn(output_text, "\n"),
                         output_text);
    return 0;
}
