#include "daemon/engine/machine/pid_reuse.h"

#include "daemon/engine/core/task_runner.h"
#include "daemon/host/process/pidref.h"
#include "daemon/state/login.h"
#include "daemon/tasks/users/pid_check.h"

enum {
    TIMEOUT_MS = 10000
};

static void for_each_watch(const struct state *state, void (*visit)(struct pid_watch *, const struct task *),
                           const struct task *task)
{
    struct login *login;
    struct lease *lease;

    LIST_FOREACH(login, &state->logins, link)
        visit(&login->leader, task);
    TAILQ_FOREACH(lease, &state->leases, link) {
        visit(&lease->worker, task);
        visit(&lease->power_keeper, task);
        visit(&lease->client, task);
    }
}

static void add_to_input(struct pid_watch *watch, const struct task *task)
{
    struct pid_check_input *input = task->input;

    if (pid_watch_is_waiting(watch) && input->count < PID_CHECK_MAX)
        input->processes[input->count++] = watch->pidref;
}

static void fire_if_gone(struct pid_watch *watch, const struct task *task)
{
    const struct pid_check_result *result = task->result;

    for (const struct pidref *gone = result->gone; gone < result->gone + result->count; gone++)
        if (gone->pid == watch->pidref.pid && gone->identity == watch->pidref.identity && pid_watch_is_waiting(watch))
            pid_watch_fire(watch);
}

static void on_checked(void *owner, const struct task *task)
{
    struct engine *engine = owner;

    for_each_watch(engine->state, fire_if_gone, task);
    if (task->interrupted)
        pid_reuse_check(engine);
}

void pid_reuse_check(struct engine *engine)
{
    const struct state *state = engine->state;

    if (pidrefs_are_exact() || (TAILQ_EMPTY(&state->leases) && LIST_EMPTY(&state->logins)))
        return;

    struct task *task = task_new(engine, &pid_check_task, on_checked, engine);
    if (!task)
        return;
    for_each_watch(state, add_to_input, task);
    task_start(task, TIMEOUT_MS);
}
