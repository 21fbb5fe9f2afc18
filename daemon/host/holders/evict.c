#include "daemon/host/holders/evict.h"

#include "common/base/deadline.h"
#include "common/base/scope.h"
#include "daemon/host/process/cgroup.h"
#include "daemon/host/process/pidfd.h"

#include <signal.h>

enum {
    AFTER_KILL_MS = 2000
};

struct victims {
    struct process *list;
    size_t count;
};

static void add_victim(struct victims *victims, const struct process *process)
{
    for (size_t i = 0; i < victims->count; i++)
        if (victims->list[i].pid == process->pid)
            return;
    struct process *grown = reallocarray(victims->list, victims->count + 1, sizeof(*grown));
    if (!grown)
        return;
    victims->list = grown;
    victims->list[victims->count++] = *process;
}

static struct victims find_victims(const struct eviction *eviction)
{
    struct victims victims = {0};
    struct proc_scan proc_scan = {0};

    for (size_t i = 0; i < eviction->search_count; i++) {
        struct holders holders = {0};
        struct error error;
        holders_find(&eviction->searches[i], &proc_scan, &holders, &error);
        for (size_t h = 0; h < holders.count; h++) {
            const struct holder *holder = &holders.list[h];
            bool signalled_with_cgroup =
                eviction->cgroup >= 0 &&
                cgroup_holds(eviction->cgroup_root, cgroup_id(eviction->cgroup), holder->process.pid);
            if (holder->kind == HOLDER_TENANTS && !signalled_with_cgroup)
                add_victim(&victims, &holder->process);
        }
        holders_free(&holders);
    }
    proc_scan_free(&proc_scan);
    return victims;
}

/* True when all have exited. A stopped process sees SIGTERM only after SIGCONT. */
static bool signal_and_wait(const struct eviction *eviction, int signal, uint64_t timeout_ms)
{
    if (eviction->cgroup >= 0) {
        cgroup_signal(eviction->cgroup_root, eviction->cgroup, signal);
        cgroup_signal(eviction->cgroup_root, eviction->cgroup, SIGCONT);
    }
    struct victims victims = find_victims(eviction);
    for (size_t i = 0; i < victims.count; i++) {
        AUTO_CLOSE int pidfd = process_pin(&victims.list[i]);
        if (pidfd >= 0 && process_signal(pidfd, signal) == 0)
            process_signal(pidfd, SIGCONT);
    }
    uint64_t deadline = deadline_after(timeout_ms);
    bool gone = eviction->cgroup < 0 || cgroup_wait_empty(eviction->cgroup, timeout_ms);
    for (size_t i = 0; gone && i < victims.count; i++) {
        AUTO_CLOSE int pidfd = process_pin(&victims.list[i]);
        gone = pidfd < 0 || process_wait(pidfd, deadline_left(deadline));
    }
    free(victims.list);
    return gone;
}

/* The second round searches again, and so spares a process that has let go of the GPU. */
void evict(const struct eviction *eviction)
{
    if (!signal_and_wait(eviction, SIGTERM, eviction->grace_ms))
        signal_and_wait(eviction, SIGKILL, AFTER_KILL_MS);
}
