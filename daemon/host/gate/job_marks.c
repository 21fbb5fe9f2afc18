#include "daemon/host/gate/job_marks.h"

#include "common/base/scope.h"
#include "daemon/host/process/pidfd.h"

#include <bpf/bpf.h>
#include <errno.h>

int job_mark(const struct gate *gate, uint64_t job, uid_t user, const struct process *process, bool first)
{
    struct gate_mark mark = {job, gate_job_of(gate, process), process->start_ticks, first, false, user};
    struct gate_mark earlier = {0};
    uint32_t pid = (uint32_t)process->pid;

    if (bpf_map_lookup_elem(gate->marks, &pid, &earlier) == 0 && mark.outer == job)
        mark.outer = earlier.outer;
    if (earlier.counted) {
        mark.counted = true;
        mark.user = earlier.user;
    }
    return bpf_map_update_elem(gate->marks, &pid, &mark, mark.counted ? BPF_EXIST : BPF_ANY);
}

static bool is_of_job(const struct gate_mark *mark, uint64_t job)
{
    return job && (mark->job == job || mark->outer == job);
}

/* In batches, because a walk by keys starts again whenever a process exits under it. */
static int for_each_mark(const struct gate *gate, uint64_t job,
                         int (*visit)(uint32_t pid, const struct gate_mark *mark, void *context), void *context)
{
    enum {
        BATCH = 256
    };
    uint32_t pids[BATCH];
    struct gate_mark marks[BATCH];
    uint32_t bucket = 0;
    int r = gate->marks < 0 ? -ENOENT : 0;

    while (r == 0) {
        uint32_t count = BATCH;

        r = bpf_map_lookup_batch(gate->marks, &bucket, &bucket, pids, marks, &count, NULL);
        for (uint32_t i = 0; (r == 0 || r == -ENOENT) && i < count; i++) {
            int visited = is_of_job(&marks[i], job) ? visit(pids[i], &marks[i], context) : 0;
            r = visited < 0 ? visited : r;
        }
    }
    return r == -ENOENT ? 0 : r;
}

struct unmarking {
    const struct gate *gate;
    uint64_t job;
};

static int unmark(uint32_t pid, const struct gate_mark *mark, void *context)
{
    const struct unmarking *unmarking = context;
    struct gate_mark outer = {mark->outer, 0, mark->start_ticks, false, mark->counted, mark->user};

    if (mark->job == unmarking->job && (mark->outer || mark->counted))
        bpf_map_update_elem(unmarking->gate->marks, &pid, &outer, BPF_EXIST);
    else if (mark->job == unmarking->job)
        bpf_map_delete_elem(unmarking->gate->marks, &pid);
    return 0;
}

void job_unmark_all(const struct gate *gate, uint64_t job)
{
    for_each_mark(gate, job, unmark, &(struct unmarking){gate, job});
}

static int add_process(uint32_t pid, const struct gate_mark *mark, void *context)
{
    struct job_processes *processes = context;
    size_t count = processes->count;
    struct process *list =
        count & (count - 1) ? processes->list : reallocarray(processes->list, count ? 2 * count : 1, sizeof(*list));

    if (!list)
        return -ENOMEM;
    processes->list = list;
    list[processes->count++] = (struct process){.pid = (pid_t)pid, .start_ticks = mark->start_ticks};
    return 0;
}

static uint32_t last_fork(const struct gate *gate, uint64_t job)
{
    uint32_t pid;

    return gate->forks >= 0 && bpf_map_lookup_elem(gate->forks, &job, &pid) == 0 ? pid : 0;
}

/* The listing is no snapshot: it misses a process that forks behind it and exits ahead of it. */
int job_list_processes(const struct gate *gate, uint64_t job, struct job_processes *processes)
{
    uint32_t before = last_fork(gate, job);

    *processes = (struct job_processes){0};
    int r = for_each_mark(gate, job, add_process, processes);
    processes->complete = r == 0 && last_fork(gate, job) == before;
    return r;
}

int job_pin_quickly(const struct gate *gate, uint64_t job, pid_t pid)
{
    AUTO_CLOSE int pidfd = process_open(pid);
    struct gate_mark mark;

    if (pidfd < 0 || bpf_map_lookup_elem(gate->marks, &(uint32_t){(uint32_t)pid}, &mark) < 0 || !is_of_job(&mark, job))
        return -ESRCH;
    return fd_take(&pidfd);
}

int job_exit_status(const struct gate *gate, uint64_t job)
{
    int32_t status;

    return gate->exits >= 0 && bpf_map_lookup_elem(gate->exits, &job, &status) == 0 ? status : -1;
}

void job_forget_exit(const struct gate *gate, uint64_t job)
{
    if (gate->exits >= 0)
        bpf_map_delete_elem(gate->exits, &job);
}
