#include "daemon/engine/core/notify_command.h"

#include "daemon/engine/core/task_runner.h"
#include "daemon/loop/log.h"
#include "daemon/tasks/users/notify_command.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    BURST = 10,
    REFILL_MS = 60000 /* for each notice */
};

/* It outlasts the user's object, which goes with their last lease. */
struct notice_allowance {
    uid_t uid;
    uint64_t full_at;
    bool was_exceeded;
    struct notice_allowance *next;
};

/* Forgets those that are full again. NULL when out of memory. */
static struct notice_allowance *allowance_of(struct engine *engine, uid_t uid)
{
    struct notice_allowance **link = &engine->notice_allowances;

    while (*link && (*link)->uid != uid) {
        struct notice_allowance *other = *link;

        if (other->full_at > engine->loop->now) {
            link = &other->next;
        } else {
            *link = other->next;
            free(other);
        }
    }
    if (!*link && (*link = calloc(1, sizeof(**link))))
        (*link)->uid = uid;
    return *link;
}

static bool take_allowance(struct engine *engine, const struct user *user)
{
    struct notice_allowance *allowance = allowance_of(engine, user->uid);
    uint64_t now = engine->loop->now;

    if (!allowance)
        return false;
    bool exceeded = allowance->full_at > now + (uint64_t)(BURST - 1) * REFILL_MS;
    if (exceeded && !allowance->was_exceeded)
        log_message(LOG_WARNING, "NotifyCommand= has run %d times for %s, and now runs for them once a minute at most",
                    BURST, user->name);
    allowance->was_exceeded = exceeded;
    if (!exceeded)
        allowance->full_at = MAX(allowance->full_at, now) + REFILL_MS;
    return !exceeded;
}

static void on_done(void *owner, const struct task *task)
{
    const struct notify_command_input *input = task->input;

    (void)owner;
    if (task->failure)
        log_message(LOG_WARNING, "NotifyCommand=%s failed for %s's lease %" PRIu64 ": %s. Try it by hand",
                    input->program, input->user, input->lease_id, task->failure);
}

void notify_command_run(const struct lease *lease, const char *event, const char *text)
{
    struct engine *engine = lease->engine;
    const char *program = engine->state->config.notify_command;

    if (!program[0] || !lease_has_person(lease) || !take_allowance(engine, lease->user))
        return;

    struct task *task = task_new(engine, &notify_command_task, on_done, NULL);
    if (!task)
        return;

    struct notify_command_input *input = task->input;
    TEXT_FORMAT(input->program, "%s", program);
    TEXT_FORMAT(input->event, "%s", event);
    TEXT_FORMAT(input->user, "%s", lease->user->name);
    TEXT_FORMAT(input->note, "%s", lease->note);
    TEXT_FORMAT(input->text, "%s", text);
    FOR_EACH_DEVICE(slot, &lease->model.devices)
        TEXT_APPEND(input->gpus, "%s%s", input->gpus[0] ? "," : "", engine->policy->devices[slot].facts.id);
    input->uid = lease->user->uid;
    input->lease_id = lease->model.id;
    task_start(task, NOTIFY_COMMAND_TIMEOUT_MS);
}

void notify_command_close(struct engine *engine)
{
    while (engine->notice_allowances) {
        struct notice_allowance *first = engine->notice_allowances;

        engine->notice_allowances = first->next;
        free(first);
    }
}
