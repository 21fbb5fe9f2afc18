#include "daemon/host/udev/udevadm.h"

#include "common/base/directory.h"
#include "common/base/scope.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/timerfd.h>
#include <sys/wait.h>

static int start(const char *const *words, int output, pid_t *pid)
{
    static const char *const no_environment[] = {NULL};
    const char *program = path_exists("/usr/bin/udevadm") ? "/usr/bin/udevadm" : "/bin/udevadm";
    posix_spawn_file_actions_t actions;
    int r = posix_spawn_file_actions_init(&actions);

    if (r)
        return -r;
    r = posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    if (!r)
        r = posix_spawn(pid, program, &actions, NULL, (char *const *)words, (char *const *)no_environment);
    posix_spawn_file_actions_destroy(&actions);
    return -r;
}

/* Keeps the start of what it says. */
static int read_to_end(int output, int timeout_ms, char *text, size_t size)
{
    struct itimerspec deadline = {.it_value = {timeout_ms / 1000, timeout_ms % 1000 * 1000000L}};
    AUTO_CLOSE int timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    struct pollfd watched[] = {{.fd = output, .events = POLLIN}, {.fd = timer, .events = POLLIN}};

    if (timer < 0 || timerfd_settime(timer, 0, &deadline, NULL) < 0)
        return -errno;
    for (;;) {
        char more[256];

        if (poll(watched, COUNT_OF(watched), -1) < 0) {
            if (errno == EINTR)
                continue;
            return -errno;
        }
        if (watched[1].revents)
            return -ETIMEDOUT;
        ssize_t got = read(output, more, sizeof(more));
        if (got <= 0)
            return got < 0 ? -errno : 0;
        text_append(text, size, "%.*s", (int)got, more);
    }
}

int udevadm_run(const char *const *words, int timeout_ms, struct error *error)
{
    char said[200] = "";
    int ends[2];
    int status = 0;
    pid_t pid = 0;

    if (!path_exists("/run/udev/control"))
        return error_set(error, -ENOENT, "udev is not running");
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_set(error, -errno, "cannot run udevadm: %m");
    AUTO_CLOSE int output = ends[0];
    int result = start(words, ends[1], &pid);
    close(ends[1]);
    if (result < 0)
        return error_set(error, result, "cannot run udevadm: %m");
    result = read_to_end(output, timeout_ms, said, sizeof(said));
    if (result < 0)
        kill(pid, SIGKILL);
    (void)TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    if (result < 0)
        return error_set(error, result, "`udevadm %s` did not finish: %m", words[1]);
    if (status != 0)
        return error_set(error, -EIO, "`udevadm %s` failed: %.*s", words[1], (int)strcspn(said, "\n"), said);
    return 0;
}
