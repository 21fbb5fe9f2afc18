/* A job is a cgroup, but its user's systemd may move a process out of that, as it does for tmux's panes and for snaps.
 * So a job's processes also have a mark, in a map that only root can change. The daemon marks the first process, and
 * the gate's programs copy the mark at each fork and drop it at the exit, whether or not a daemon runs. A job is named
 * by the id of its cgroup, which the kernel never uses again. None of these calls waits, and without a gate nothing
 * is marked.
 *
 * The gate copies at most GATE_MARKS_PER_USER marks for one user's jobs at a time. A process beyond that is its job's
 * only while it stays in the cgroup. */
#pragma once

#include "daemon/host/gate/gate.h"

/* Marks a process that has no children in the job yet. With `first`, the gate keeps its exit status. */
int job_mark(const struct gate *gate, uint64_t job, uid_t user, const struct process *process, bool first);

/* Gives the job's remaining processes back to the job around it, or to none. */
void job_unmark_all(const struct gate *gate, uint64_t job);

/* Only `pid` and `start_ticks` are filled in. */
struct job_processes {
    struct process *list;
    size_t count;
    bool complete; /* false after a failure, or if the job has forked meanwhile */
};

static inline bool job_may_have_processes(const struct job_processes *processes)
{
    return processes->count > 0 || !processes->complete;
}

/* Wherever they are, and with those of a job inside this one. The caller frees the list. */
int job_list_processes(const struct gate *gate, uint64_t job, struct job_processes *processes);

/* Returns a pidfd if the pid still has the job's mark, or -ESRCH. Unlike process_pin, it reads nothing in /proc. */
int job_pin_quickly(const struct gate *gate, uint64_t job, pid_t pid);

/* Of the first process, as wait(2) gives it; -1 until it has exited. */
int job_exit_status(const struct gate *gate, uint64_t job);
void job_forget_exit(const struct gate *gate, uint64_t job);
