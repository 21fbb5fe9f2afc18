#include "daemon/tasks/users/stop_check.h"

#include "common/base/file.h"

#include <limits.h>
#include <string.h>

static int work(const struct host *host, const void *pid, void *stopped, struct error *error)
{
    char text[PATH_MAX];

    (void)host;
    (void)error;
    /* The process's name, on an earlier line, is escaped and cannot pass for this field. */
    *(bool *)stopped =
        file_read(text, sizeof(text), "/proc/%d/status", *(const pid_t *)pid) >= 0 && strstr(text, "\nState:\tT");
    return 0;
}

const struct task_kind stop_check_task = {.what = "checking a waiting process",
                                          .input_size = sizeof(pid_t),
                                          .result_size = sizeof(bool),
                                          .work = work,
                                          .shares_helper = true};
