#include "daemon/host/process/exit_status.h"

#include "common/base/file.h"
#include "common/base/scope.h"
#include "common/base/text.h"
#include "daemon/host/process/pidfd.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>

/* The first version of struct pidfd_info, which older headers lack. */
struct pidfd_exit_info {
    uint64_t mask, cgroup_id;
    uint32_t ids[11];
    int32_t exit_code;
};

#define GET_INFO _IOWR(0xff, 11, struct pidfd_exit_info)

enum {
    INFO_EXIT = 1 << 3,
    EXIT_CODE_FIELD = 52 /* of /proc/PID/stat */
};

/* /proc/PID/stat shows a status of 0 to a reader who may not trace the process. This link tells such a reader EACCES.
 */
static bool may_trace_zombie(pid_t pid)
{
    char path[64];
    char target;

    TEXT_FORMAT(path, "/proc/%d/exe", pid);
    return readlink(path, &target, 1) < 0 && errno == ENOENT;
}

static int status_of_zombie(pid_t pid, int pidfd)
{
    AUTO_CLOSE int file = file_open(O_RDONLY, "/proc/%d/stat", pid);
    char text[2048] = "";

    /* The pid was the zombie's for both steps if the zombie is there after them. */
    if (file < 0 || !may_trace_zombie(pid) || process_signal(pidfd, 0) < 0 || read(file, text, sizeof(text) - 1) <= 0)
        return -1;

    const char *field = strrchr(text, ')');
    for (int number = 3; field && number <= EXIT_CODE_FIELD; number++)
        field = strchr(field + 1, ' ');
    /* A zombie that is reaped during the read shows 0. */
    return field && process_signal(pidfd, 0) == 0 ? (int)strtol(field, NULL, 10) : -1;
}

int process_exit_status(pid_t pid, int pidfd)
{
    struct pidfd_exit_info info = {.mask = INFO_EXIT};

    if (pidfd < 0 || !process_wait(pidfd, 0))
        return -1;

    int status = status_of_zombie(pid, pidfd);
    return status < 0 && ioctl(pidfd, GET_INFO, &info) == 0 && (info.mask & INFO_EXIT) ? info.exit_code : status;
}
