#include "daemon/engine/lease/leftovers.h"

#include "common/base/file.h"
#include "daemon/engine/core/engine.h"
#include "daemon/engine/core/leases.h"
#include "daemon/host/gate/job_marks.h"

#include <stdlib.h>

enum {
    NAMED_MAX = 4
};

static int by_pid(const void *first, const void *second)
{
    return ((const struct process *)first)->pid - ((const struct process *)second)->pid;
}

/* Returns how many processes there are, less those that have just gone. /proc/PID/comm takes no lock that a process
 * could hold. */
static size_t name_processes(struct job_processes *processes, char *names, size_t size)
{
    size_t named = 0;
    size_t next = 0;

    qsort(processes->list, processes->count, sizeof(*processes->list), by_pid);
    for (; next < processes->count && named < NAMED_MAX; next++) {
        struct process *process = &processes->list[next];

        if (file_read(process->command, sizeof(process->command), "/proc/%d/comm", process->pid) >= 0)
            text_append(names, size, "%s%s (pid %d)", named++ ? ", " : "", process->command, process->pid);
    }
    if (next < processes->count)
        text_append(names, size, " and %zu more", processes->count - next);
    return named + processes->count - next;
}

void leftovers_announce(struct lease *lease)
{
    struct job_processes processes;
    char names[REASON_SIZE] = "";

    if (lease_kind_of(lease)->kills != KILL_CGROUP || !lease->model.was_active || lease->model.cause != END_EXITED)
        return;
    job_list_processes(&lease->engine->host.gate, lease->cgroup_id, &processes);

    size_t count = processes.count ? name_processes(&processes, names, sizeof(names)) : 0;
    const char *them = count == 1 ? "it" : "them";
    free(processes.list);
    if (count)
        lease_notify(lease,
                     "ending %zu process%s that the command left behind: %s. To keep %s, have the command wait for %s, "
                     "or use `gpuvalet reserve` in place of `run`",
                     count, count == 1 ? "" : "es", names, them, them);
}
