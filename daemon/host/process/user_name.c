#include "daemon/host/process/user_name.h"

#include "common/base/clock.h"
#include "common/base/error.h"
#include "common/base/scope.h"
#include "daemon/host/process/child.h"

#include <fcntl.h>
#include <poll.h>
#include <pwd.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

enum {
    PATIENCE_MS = 300 /* for all of a task's look-ups together */
};

static uint64_t spent_ms;

void user_name_renew_patience(void)
{
    spent_ms = 0;
}

void user_name_quickly(uid_t uid, char name[USER_NAME_SIZE])
{
    uint64_t start = monotonic_ms();
    int ends[2];

    text_format(name, USER_NAME_SIZE, "uid %u", uid);
    if (local_user_name(uid, name) || spent_ms >= PATIENCE_MS || pipe2(ends, O_CLOEXEC) < 0)
        return;
    AUTO_CLOSE int reader = ends[0];
    pid_t child = process_fork_mortal();
    if (child == 0) {
        const struct passwd *user = getpwuid(uid);
        _exit(!user || write(ends[1], user->pw_name, strlen(user->pw_name)) < 0);
    }
    close(ends[1]);
    bool answered = poll(&(struct pollfd){.fd = reader, .events = POLLIN}, 1, (int)(PATIENCE_MS - spent_ms)) == 1;
    ssize_t length = answered ? read(reader, name, USER_NAME_SIZE - 1) : 0;
    if (length > 0)
        name[length] = '\0';
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    spent_ms += monotonic_ms() - start;
}
