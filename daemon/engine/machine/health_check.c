#include "daemon/engine/machine/health_check.h"

#include "daemon/engine/core/task_runner.h"
#include "daemon/engine/lease/health.h"
#include "daemon/tasks/machine/read_health.h"

#include <errno.h>
#include <stdlib.h>

enum {
    PATIENCE_MS = 2000,
    TIMEOUT_MS = 60000,
    COLLECTION_MS = 1000,
    FIRST_RETRY_MS = 125,
    LAST_RETRY_MS = 32000
};

struct gpu_check {
    struct engine *engine;
    unsigned gpu_slot;
    bool running, run_again, is_slow;
    uint64_t began_sequence, done_sequence; /* when the present check began, and the last finished one */
    uint64_t retry_ms;                      /* 0 for no retry */
    struct timer timer;                     /* for patience while it runs, and then for a retry */
    struct timer collection;
};

struct health_check {
    struct gpu_check gpus[GPU_SLOTS];
};

static void start(void *context);

static void take_failure(const struct gpu_check *check, const char *failure)
{
    const struct gpu *gpu = check->engine->state->gpus[check->gpu_slot].probed;

    if (!gpu)
        return;
    struct memory_health counts = memory_health_unreadable(gpu);
    TEXT_FORMAT(counts.failure, "%s", failure);
    health_take(check->engine, check->gpu_slot, &counts, check->began_sequence, false);
}

static void on_patience_over(void *context)
{
    struct gpu_check *check = context;

    check->is_slow = true;
    take_failure(check, "the driver does not answer");
}

static void on_read(void *owner, const struct task *task)
{
    struct gpu_check *check = owner;
    const struct memory_health *counts = task->result;

    if (task->failure)
        take_failure(check, task->failure);
    else
        health_take(check->engine, check->gpu_slot, counts, check->began_sequence, false);
    check->done_sequence = check->began_sequence;
    check->running = check->is_slow = false;
    timer_stop(&check->timer);
    if (check->run_again) {
        start(check);
    } else if (check->retry_ms && (task->failure || memory_health_is_unreadable(counts))) {
        timer_set_in(check->engine->loop, &check->timer, check->retry_ms, start, check);
        check->retry_ms = check->retry_ms < LAST_RETRY_MS ? 2 * check->retry_ms : 0;
    } else {
        check->retry_ms = 0;
    }
}

static void start(void *context)
{
    struct gpu_check *check = context;
    struct engine *engine = check->engine;
    const struct gpu *gpu = engine->state->gpus[check->gpu_slot].probed;

    check->run_again = check->running;
    struct task *task = check->running || !gpu ? NULL : task_new(engine, &read_health_task, on_read, check);
    if (!task)
        return;
    *(struct gpu *)task->input = *gpu;
    check->running = true;
    check->began_sequence = loop_next_sequence(engine->loop);
    timer_set_in(engine->loop, &check->timer, PATIENCE_MS, on_patience_over, check);
    task_start(task, TIMEOUT_MS);
}

void health_check_after_event(struct engine *engine, const struct device_set *devices)
{
    struct device_set firsts = health_devices_to_read(engine, devices);

    FOR_EACH_DEVICE(slot, &firsts) {
        engine->health_check->gpus[gpu_slot_of(slot)].retry_ms = FIRST_RETRY_MS;
        start(&engine->health_check->gpus[gpu_slot_of(slot)]);
    }
}

static void on_collected(void *context)
{
    const struct gpu_check *check = context;
    struct device_set devices = devices_of_gpu(check->engine->policy, check->gpu_slot * PARTITIONS_PER_GPU);

    health_check_after_event(check->engine, &devices);
}

void health_check_after_error(struct engine *engine, unsigned gpu_slot)
{
    struct gpu_check *check = &engine->health_check->gpus[gpu_slot];

    if (!timer_is_set(&check->collection))
        timer_set_in(engine->loop, &check->collection, COLLECTION_MS, on_collected, check);
}

void health_check_all(struct engine *engine)
{
    struct device_set firsts = health_devices_to_read(engine, &engine->policy->listed);

    FOR_EACH_DEVICE(slot, &firsts)
        start(&engine->health_check->gpus[gpu_slot_of(slot)]);
}

bool health_check_is_over(const struct engine *engine, uint64_t sequence)
{
    struct device_set firsts = health_devices_to_read(engine, &engine->policy->listed);

    FOR_EACH_DEVICE(slot, &firsts) {
        const struct gpu_check *check = &engine->health_check->gpus[gpu_slot_of(slot)];

        if (check->running && check->done_sequence <= sequence && !check->is_slow)
            return false;
    }
    return true;
}

int health_check_open(struct engine *engine)
{
    engine->health_check = calloc(1, sizeof(*engine->health_check));
    for (unsigned i = 0; engine->health_check && i < GPU_SLOTS; i++)
        engine->health_check->gpus[i] = (struct gpu_check){.engine = engine, .gpu_slot = i};
    return engine->health_check ? 0 : -ENOMEM;
}

void health_check_close(struct engine *engine)
{
    for (unsigned i = 0; engine->health_check && i < GPU_SLOTS; i++) {
        timer_stop(&engine->health_check->gpus[i].timer);
        timer_stop(&engine->health_check->gpus[i].collection);
    }
    free(engine->health_check);
}
