#include "daemon/tasks/users/ancestry.h"

#include "common/base/file.h"
#include "daemon/host/process/cgroup.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

static pid_t parent_of(pid_t pid)
{
    char text[PATH_MAX];
    /* The process's name, on an earlier line, is escaped and cannot pass for this field. */
    const char *line = file_read(text, sizeof(text), "/proc/%d/status", pid) < 0 ? NULL : strstr(text, "\nPPid:");

    return line ? (pid_t)strtol(line + strlen("\nPPid:"), NULL, 10) : 0;
}

static int work(const struct host *host, const void *pid, void *out, struct error *error)
{
    struct ancestry *result = out;
    char path[PATH_MAX];

    (void)error;
    result->pids[0] = *(const pid_t *)pid;
    for (size_t i = 1; i < ANCESTRY_DEPTH && result->pids[i - 1]; i++)
        result->pids[i] = parent_of(result->pids[i - 1]);
    if (process_cgroup_path(result->pids[0], path, sizeof(path)) < 0)
        return 0;
    process_parse_cgroup(path, &result->process);
    for (size_t i = 0; host_has_gate(host) && i < ANCESTRY_DEPTH && strchr(path, '/'); i++) {
        result->cgroups[i] = cgroup_id_at(host->cgroup_root, path);
        *strrchr(path, '/') = '\0';
    }
    return 0;
}

const struct task_kind ancestry_task = {.what = "the search for your lease",
                                        .input_size = sizeof(pid_t),
                                        .result_size = sizeof(struct ancestry),
                                        .work = work};
