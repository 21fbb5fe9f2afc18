#include "daemon/engine/lease/kept_memory.h"

#include "daemon/engine/core/devices.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/loop/log.h"
#include "daemon/tasks/lease/kept_buffers.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    FIRST_DELAY_MS = 10,
    SETTLED_MS = 2000, /* KFD has let go of a dead worker's buffers by then */
    LAST_DELAY_MS = 30000,
    LEAST_GRACE_MS = 1000,
    SLACK_MS = 60000,
};

struct kept_memory {
    struct timer timer;
    uint64_t delay_ms;
    uint64_t counts; /* that are over */
    bool counting, count_again;
    bool was_any, was_overdue; /* at the last count */

    bool signalling;
    struct kept_signal_result first; /* of the first step that signalled a process */
};

static void describe_leases(const struct engine *engine, struct kept_input *input)
{
    const struct policy_lease *lease;

    input->next_lease_id = engine->state->next_lease_id;
    FOR_EACH_DEVICE(slot, &engine->policy->listed) {
        const struct device *device = engine->state->devices[slot];
        const struct partition *partition = device_partition(device);

        if (!partition || !partition->gpu_id || !device_has_fence(device) ||
            device->model->lease_count > KEPT_LEASES_MAX - input->lease_count)
            continue;
        input->fenced[input->fenced_count++] = partition->gpu_id;
        TAILQ_FOREACH(lease, &engine->policy->granted, link)
            if (lease->state < LEASE_ENDING && device_set_has(&lease->devices, slot))
                input->leases[input->lease_count++] = (struct kept_lease){lease->request.tenant.id, partition->gpu_id};
    }
}

static void send_signal(struct engine *engine, int signal);

static void on_signalled(void *owner, const struct task *task)
{
    struct engine *engine = owner;
    struct kept_memory *kept = engine->kept_memory;
    const struct kept_input *input = task->input;
    const struct kept_signal_result *result = task->result;

    if (!kept->first.lease)
        kept->first = *result;
    if (result->found && input->signal != SIGKILL) {
        send_signal(engine, input->signal ? SIGKILL : SIGTERM);
        return;
    }
    kept->signalling = false;
    if (task->failure)
        log_message(LOG_ERR, "%s", task->failure);
    if (kept->first.lease)
        log_message(LOG_NOTICE, "ended %s (pid %d, uid %u), which kept VRAM after lease %" PRIu64 " had ended",
                    kept->first.process.command, kept->first.process.pid, kept->first.process.uid, kept->first.lease);
    kept->first.lease = 0;
    if (input->signal) {
        kept_memory_review(engine);
        engine->due.rescans = true;
    }
}

/* First 0, then SIGTERM, then SIGKILL. Each has a task of its own, which knows of the leases that have begun since. */
static void send_signal(struct engine *engine, int signal)
{
    uint64_t grace_ms = engine->state->config.kill_grace_ms;
    struct task *task = task_new(engine, &kept_signal_task, on_signalled, engine);

    if (!task)
        return;

    struct kept_input *input = task->input;
    describe_leases(engine, input);
    input->signal = signal;
    /* A client has been told that its lease has ended. It first gets as long to free its buffers as it then gets to
     * heed SIGTERM, and never less than gpuvalet_lease_free may need. */
    if (signal != SIGKILL)
        input->grace_ms = signal ? grace_ms : MAX(grace_ms, LEAST_GRACE_MS);
    engine->kept_memory->signalling = true;
    task_start(task, time_after(grace_ms, SLACK_MS));
}

static bool has_worker(const struct policy *policy)
{
    const struct policy_lease *lease;

    TAILQ_FOREACH(lease, &policy->granted, link)
        if (request_kind(&lease->request)->brokered)
            return true;
    return false;
}

static void count(void *context);

static void on_counted(void *owner, const struct task *task)
{
    struct engine *engine = owner;
    struct kept_memory *kept = engine->kept_memory;
    const struct kept_count_result *result = task->result;

    kept->counting = false;
    kept->counts++;
    if (task->failure)
        log_message(LOG_ERR, "%s", task->failure);
    /* At the first count KFD usually still has the buffers. */
    if (result->overdue && kept->was_overdue && !kept->signalling)
        send_signal(engine, 0);
    kept->was_any = task->failure || result->any;
    kept->was_overdue = result->overdue;

    /* A buffer that is only charged concerns nobody while there is no worker. */
    if (kept->count_again)
        kept_memory_review(engine);
    else if (kept->was_any && (result->overdue || kept->delay_ms < SETTLED_MS || has_worker(engine->policy)))
        timer_set_in(engine->loop, &kept->timer, kept->delay_ms, count, engine);
    kept->delay_ms = MIN(2 * kept->delay_ms, LAST_DELAY_MS);
}

static void count(void *context)
{
    struct engine *engine = context;
    struct task *task = task_new(engine, &kept_count_task, on_counted, engine);

    if (!task)
        return;
    describe_leases(engine, task->input);
    engine->kept_memory->counting = true;
    task_start(task, SLACK_MS);
}

uint64_t kept_memory_review(struct engine *engine)
{
    struct kept_memory *kept = engine->kept_memory;

    kept->delay_ms = FIRST_DELAY_MS;
    kept->count_again = kept->counting;
    if (!kept->counting)
        timer_set_in(engine->loop, &kept->timer, 0, count, engine);
    return kept->counts + 1 + kept->counting;
}

bool kept_memory_has_counted(const struct engine *engine, uint64_t count)
{
    return engine->kept_memory->counts >= count;
}

void kept_memory_review_again(struct engine *engine)
{
    if (engine->kept_memory->was_any)
        kept_memory_review(engine);
}

void kept_memory_was_seen(struct engine *engine)
{
    if (!engine->kept_memory->counting && !timer_is_set(&engine->kept_memory->timer))
        kept_memory_review(engine);
}

int kept_memory_open(struct engine *engine)
{
    engine->kept_memory = calloc(1, sizeof(*engine->kept_memory));
    return engine->kept_memory ? 0 : -ENOMEM;
}

void kept_memory_close(struct engine *engine)
{
    if (engine->kept_memory)
        timer_stop(&engine->kept_memory->timer);
    free(engine->kept_memory);
}
