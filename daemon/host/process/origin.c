#include "daemon/host/process/origin.h"

#include "common/base/file.h"
#include "daemon/host/process/pidfd.h"
#include "daemon/host/process/process.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum {
    TEXT_SIZE = 512
};

/* NSpid has a pid for each namespace from ours inwards. */
static bool has_other_pids(int pidfd)
{
    char text[TEXT_SIZE];
    const char *pids =
        file_read(text, sizeof(text), "/proc/self/fdinfo/%d", pidfd) < 0 ? NULL : strstr(text, "NSpid:\t");

    if (!pids)
        return true;
    pids += strlen("NSpid:\t");
    return pids[strcspn(pids, "\t\n")] == '\t';
}

static bool has_other_users(pid_t pid)
{
    static char ours[TEXT_SIZE];
    char theirs[TEXT_SIZE];

    if (!ours[0] && file_read(ours, sizeof(ours), "/proc/self/uid_map") == -ENOENT)
        return false; /* the kernel has no user namespaces */
    return file_read(theirs, sizeof(theirs), "/proc/%d/uid_map", pid) < 0 || strcmp(ours, theirs) != 0;
}

/* Only root puts a process in a user's slice. /proc/PID/loginuid would not do: a process that has none can take any. */
static uid_t login_of(pid_t pid)
{
    static const char slices[] = "/user.slice/user-";
    char path[PATH_MAX];
    char *end;

    if (thread_cgroup_path(pid, path, sizeof(path)) < 0 || strncmp(path, slices, strlen(slices)) != 0)
        return 0;
    uid_t uid = (uid_t)strtoul(path + strlen(slices), &end, 10);
    return strncmp(end, ".slice/", strlen(".slice/")) == 0 ? uid : 0;
}

struct process_origin origin_read(pid_t pid, int pidfd)
{
    struct process_origin origin = {has_other_pids(pidfd), has_other_users(pid), 0};

    if (origin.other_pids || origin.other_users)
        origin.login = login_of(pid);
    /* Checked last: if the process has exited, what was read may have been another process's. */
    return process_wait(pidfd, 0) ? (struct process_origin){.other_pids = true} : origin;
}
