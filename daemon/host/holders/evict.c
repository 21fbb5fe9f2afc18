#include "daemon/host/holders/evict.h"

#include "common/base/deadline.h"
#include "common/base/scope.h"
#include "daemon/host/gate/job_marks.h"
#include "daemon/host/process/cgroup.h"
#include "daemon/host/process/pidfd.h"

#include <signal.h>

enum {
    AFTER_KILL_MS = 2000
};

static void add_victim(struct job_processes *victims, const struct process *process)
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

/* Such a process must not get a second SIGTERM, which many programs take for an order to skip their checkpoint. */
static bool is_signalled_with_cgroup(const struct eviction *eviction, pid_t pid)
{
    return eviction->cgroup >= 0 && cgroup_holds(eviction->cgroup_root, cgroup_id(eviction->cgroup), pid);
}

/* The job's processes that have been moved out of its cgroup. */
static struct job_processes find_moved(const struct eviction *eviction)
{
    struct job_processes marked = {.complete = true};

    if (eviction->job)
        job_list_processes(eviction->gate, eviction->job, &marked);

    struct job_processes moved = {marked.list, 0, marked.complete};
    for (size_t i = 0; i < marked.count; i++)
        if (!is_signalled_with_cgroup(eviction, marked.list[i].pid))
            moved.list[moved.count++] = marked.list[i];
    return moved;
}

static struct job_processes find_victims(const struct eviction *eviction)
{
    struct job_processes victims = find_moved(eviction);
    struct proc_scan proc_scan = {0};

    for (size_t i = 0; i < eviction->search_count; i++) {
        struct holders holders = {0};
        struct error error;
        holders_find(&eviction->searches[i], &proc_scan, &holders, &error);
        for (size_t h = 0; h < holders.count; h++) {
            const struct holder *holder = &holders.list[h];
            if (holder->kind == HOLDER_TENANTS && !is_signalled_with_cgroup(eviction, holder->process.pid))
                add_victim(&victims, &holder->process);
        }
        holders_free(&holders);
    }
    proc_scan_free(&proc_scan);
    return victims;
}

/* Waits for the processes that moved ones have started meanwhile, and with `kills` ends them. True when none is left.
 */
static bool await_moved(const struct eviction *eviction, bool kills, uint64_t deadline)
{
    for (;;) {
        struct job_processes moved = find_moved(eviction);
        AUTO_CLOSE int last = -1;
        bool outdated = !moved.complete;

        for (size_t i = 0; i < moved.count && (kills || last < 0); i++) {
            int pidfd = process_pin(&moved.list[i]);

            /* One that has exited since the list was made may have left a child. */
            outdated |= pidfd < 0 && !gate_job_of(eviction->gate, &moved.list[i]);
            if (pidfd < 0)
                continue;
            if (kills)
                process_signal(pidfd, SIGKILL);
            scope_close(&last);
            last = pidfd;
        }
        free(moved.list);
        if (last < 0 && !outdated)
            return true;
        if (deadline_left(deadline) == 0 || (last >= 0 && !process_wait(last, deadline_left(deadline))))
            return false;
    }
}

void evict_marked_at_once(const struct gate *gate, uint64_t job)
{
    uint64_t deadline = deadline_after(AFTER_KILL_MS);

    for (bool found = true; found && deadline_left(deadline) > 0;) {
        struct job_processes marked;
        AUTO_CLOSE int last = -1;

        job_list_processes(gate, job, &marked);
        for (size_t i = 0; i < marked.count; i++) {
            AUTO_CLOSE int pidfd = job_pin_quickly(gate, job, marked.list[i].pid);

            if (pidfd >= 0 && process_signal(pidfd, SIGKILL) == 0) {
                scope_close(&last);
                last = fd_take(&pidfd);
            }
        }
        free(marked.list);
        found = job_may_have_processes(&marked) && (last < 0 || process_wait(last, deadline_left(deadline)));
    }
}

enum outcome {
    FOUND_NONE,
    ALL_EXITED,
    SOME_LEFT
};

/* A stopped process sees SIGTERM only after SIGCONT. */
static enum outcome signal_and_wait(const struct eviction *eviction, int signal, uint64_t timeout_ms)
{
    bool was_empty = eviction->cgroup < 0 || cgroup_wait_empty(eviction->cgroup, 0);

    if (!was_empty) {
        cgroup_signal(eviction->cgroup_root, eviction->cgroup, signal);
        cgroup_signal(eviction->cgroup_root, eviction->cgroup, SIGCONT);
    }
    struct job_processes victims = find_victims(eviction);
    if (was_empty && victims.count == 0 && victims.complete) {
        free(victims.list);
        return FOUND_NONE;
    }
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
    return (gone || signal == SIGKILL) && await_moved(eviction, signal == SIGKILL, deadline) && gone ? ALL_EXITED
                                                                                                     : SOME_LEFT;
}

/* The second round searches again, and so spares a process that has let go of the GPU. */
bool evict(const struct eviction *eviction)
{
    enum outcome outcome = signal_and_wait(eviction, SIGTERM, eviction->grace_ms);

    if (outcome == SOME_LEFT)
        signal_and_wait(eviction, SIGKILL, AFTER_KILL_MS);
    return outcome == FOUND_NONE;
}
