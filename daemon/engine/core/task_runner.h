/* Runs a task in a child process, with a deadline. daemon/tasks/common/task.h says what a task is.
 *
 * Make the task, fill in its input, and start it. Its `done` is then called exactly once, in a later event, unless the
 * daemon stops first; the task is freed when `done` returns. */
#pragma once

#include "daemon/engine/core/idle_helpers.h"

struct task;
typedef void task_done(void *owner, const struct task *task);

struct task {
    void *input;       /* zeroed at first */
    uint64_t tag;      /* for the owner's own use */
    int fd;            /* one more descriptor for the child to keep, or -1; it stays the owner's */
    struct user *user; /* whose request it serves, or NULL; the task counts against that user until it is done */
    pid_t moved;       /* a process that it takes out of a lease's cgroup, or 0 */

    /* For `done`. */
    const void *result;
    const char *failure; /* NULL after a success */

    /* The host was short of processes or memory, or the child was killed. That says nothing against a GPU, and the work
     * may be started again at once, as `done` has come after a pause. */
    bool interrupted;

    /* The runner's alone. */
    struct engine *engine;
    const struct task_kind *kind;
    task_done *done;
    void *owner;
    struct helper helper;
    bool helper_is_idle; /* it has done this task, and can do another */
    int page_fd;
    uint64_t timeout_ms;
    struct loop_source report;
    struct timer timer;
    struct error error;
    struct task *follower; /* see task_deliver_before */
    bool held_back, finished;
    LIST_ENTRY(task) link;
};

/* NULL when out of memory, which stops the daemon: the next one takes up the stored state. */
struct task *task_new(struct engine *engine, const struct task_kind *kind, task_done *done, void *owner);

/* Returns the child's pid, or a negative errno if there is no child; `done` comes in either case. */
pid_t task_start(struct task *task, uint64_t timeout_ms);

/* The two run side by side, but the second's `done` is called only after the first's. */
void task_deliver_before(struct task *first, struct task *second);

/* Whether an unfinished task has that pid as its `moved`. */
bool tasks_are_moving(const struct engine *engine, pid_t pid);

/* At exit: kills the children, and calls no `done`. */
void tasks_abandon(struct engine *engine);
