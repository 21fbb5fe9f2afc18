#include "daemon/engine/lease/usage.h"

#include "daemon/engine/core/devices.h"
#include "daemon/engine/core/leases.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/tasks/lease/activity_check.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    SOON_MS = 50,       /* a close is announced just before the kernel forgets the client */
    SHORTEST_MS = 1000, /* between checks, however often a monitor opens a node */
    LONGEST_MS = 10000,
    CHECKS_PER_RECLAIM = 4,
    TIMEOUT_MS = 30000,
};

struct usage_watch {
    struct timer timer;
    uint64_t due_at; /* of the next check, or NEVER */
    uint64_t checked_at;
    uint64_t round; /* counts the checks */
    bool checking;
    bool resting;              /* the last check found nothing open, and planned no other */
    struct device_set touched; /* opened or closed since the last check began */
};

/* What a check says of a device, or the most that it says of any of a lease's. */
enum finding {
    FOUND_NOTHING,
    FOUND_OPEN,
    FOUND_UNKNOWN,
    FOUND_WORK,
};

static void plan_device(const struct lease *lease, const struct device *device, struct filtered_device *plan)
{
    device_copy_for_task(device, &plan->device);
    plan->filter = holder_filter_of_tenant(&lease->model.request.tenant, device->newest_client);
    holder_filter_add_cgroups(&plan->filter, lease);
}

void usage_plan(const struct lease *lease, const struct device_set *devices, struct usage_check_input *input)
{
    FOR_EACH_DEVICE(slot, devices)
        plan_device(lease, lease->engine->state->devices[slot], &input->devices[input->count++]);
}

static void start_check(void *context);

static void check_by(struct engine *engine, uint64_t time)
{
    struct usage_watch *watch = engine->usage_watch;

    watch->due_at = MIN(watch->due_at, time);
    if (!watch->checking && watch->due_at != NEVER)
        timer_set(engine->loop, &watch->timer, watch->due_at, start_check, engine);
}

static enum finding take_reading(struct device *device, const struct activity_device_result *result)
{
    const struct activity *now = &result->activity;
    struct activity_seen *seen = &device->work.activity;

    if (seen->generation != device->model->generation)
        *seen = (struct activity_seen){.generation = device->model->generation};
    if (!result->read)
        return FOUND_UNKNOWN;

    bool worked =
        now->loaded || now->counters != seen->counters || (now->has_jobs && seen->has_jobs && now->jobs != seen->jobs);
    seen->counters = now->counters;
    if (now->has_jobs) {
        seen->has_jobs = true;
        seen->jobs = now->jobs;
    }
    if (now->unknown)
        return FOUND_UNKNOWN;
    if (worked)
        return FOUND_WORK;
    /* What was opened during the check may have been missed. */
    return result->open || device_set_has(&device->engine->usage_watch->touched, device->slot) ? FOUND_OPEN
                                                                                               : FOUND_NOTHING;
}

/* The time between two checks counts whole, or not at all. A lease of which no check could tell has no time used. */
static void count_time(struct lease *lease, enum finding finding)
{
    struct lease_work *work = &lease->work;
    uint64_t now = lease->engine->loop->now;
    uint64_t before = lease->used_ms;

    if (before == NEVER && finding == FOUND_UNKNOWN)
        return;
    work->was_working = finding >= FOUND_UNKNOWN;
    lease->used_ms =
        (before == NEVER ? 0 : before) + (work->was_working && work->counted_to ? now - work->counted_to : 0);
    work->counted_to = now;
    if (lease->used_ms != before)
        lease_save(lease);
}

/* True if the lease needs another check even though no node is opened. */
static bool take_findings(struct lease *lease, const enum finding *findings)
{
    static const enum usage usages[] = {[FOUND_NOTHING] = USAGE_NONE,
                                        [FOUND_OPEN] = USAGE_OPEN,
                                        [FOUND_UNKNOWN] = USAGE_WORK,
                                        [FOUND_WORK] = USAGE_WORK};
    enum finding finding = FOUND_NOTHING;

    FOR_EACH_DEVICE(slot, &lease->model.devices)
        finding = MAX(finding, findings[slot]);
    count_time(lease, finding);
    policy_usage(lease->engine->policy, &lease->model, usages[finding]);
    /* A container may have a node of its own, whose opening raises no event. */
    return finding != FOUND_NOTHING || !lease->engine->watches_opens || lease_is_external(&lease->model) ||
           lease->model.reclaim_at != NEVER;
}

static void on_checked(void *owner, const struct task *task)
{
    struct engine *engine = owner;
    struct usage_watch *watch = engine->usage_watch;
    const struct activity_check_input *input = task->input;
    const struct activity_check_result *result = task->result;
    uint64_t interval = MIN(MAX(engine->policy->settings.reclaim_idle / CHECKS_PER_RECLAIM, SHORTEST_MS), LONGEST_MS);
    enum finding findings[DEVICE_SLOTS];
    struct policy_lease *model;
    bool again = false;

    for (unsigned slot = 0; slot < DEVICE_SLOTS; slot++)
        findings[slot] = FOUND_UNKNOWN;
    for (const struct activity_device *plan = input->devices; plan < input->devices + input->count; plan++) {
        struct device *device = engine->state->devices[plan->target.device.slot];

        if (plan->generation == device->model->generation)
            findings[device->slot] = take_reading(device, &result->devices[device->slot]);
    }
    TAILQ_FOREACH(model, &engine->policy->granted, link)
        if (model->state == LEASE_ACTIVE && lease_of(model)->work.usage_round == watch->round)
            again |= take_findings(lease_of(model), findings);
    watch->checking = false;
    watch->checked_at = engine->loop->now;
    watch->resting = !again;
    check_by(engine, again ? engine->loop->now + interval : NEVER);
}

/* Without a fence, others' work is not a reservation's. A job's processes need not have their tenant's uid. */
static bool counts_others(const struct device *device)
{
    return device_has_fence(device) || !lease_is_user_wide(device->model->lease);
}

static void start_check(void *context)
{
    struct engine *engine = context;
    struct usage_watch *watch = engine->usage_watch;
    struct device_set devices = {0};
    struct policy_lease *model;

    watch->round++;
    watch->due_at = NEVER;
    watch->touched = (struct device_set){0};
    TAILQ_FOREACH(model, &engine->policy->granted, link)
        if (model->state == LEASE_ACTIVE && !request_kind(&model->request)->passthrough) {
            struct lease_work *work = &lease_of(model)->work;

            work->usage_round = watch->round;
            /* The time of rest was no use, whatever this check finds. */
            if (watch->resting && work->counted_to && work->counted_to + SHORTEST_MS < engine->loop->now)
                work->counted_to = engine->loop->now - SHORTEST_MS;
            devices = device_set_either(&devices, &model->devices);
        }
    struct task *task = device_set_empty(&devices) ? NULL : task_new(engine, &activity_check_task, on_checked, engine);
    if (!task)
        return;

    struct activity_check_input *input = task->input;
    FOR_EACH_DEVICE(slot, &devices) {
        const struct device *device = engine->state->devices[slot];

        if (!device->model->lease)
            continue;
        struct activity_device *plan = &input->devices[input->count++];
        plan_device(lease_of(device->model->lease), device, &plan->target);
        plan->scope =
            (struct activity_scope){counts_others(device), activity_may_dump_descriptors(&engine->state->machine)};
        plan->generation = device->model->generation;
    }
    watch->checking = true;
    task_start(task, TIMEOUT_MS);
}

void usage_begin(struct lease *lease)
{
    lease->work.counted_to = lease->engine->loop->now;
    check_by(lease->engine, lease->engine->loop->now + SHORTEST_MS);
}

/* The lease's processes may have gone, so the time since the last check counts as the time before it did. */
void usage_end(struct lease *lease)
{
    if (lease->work.was_working)
        lease->used_ms += lease->engine->loop->now - lease->work.counted_to;
    lease->work.was_working = false;
}

void usage_check(struct lease *lease)
{
    check_by(lease->engine, lease->engine->loop->now);
}

void usage_check_soon(struct device *device)
{
    struct engine *engine = device->engine;
    struct usage_watch *watch = engine->usage_watch;
    uint64_t now = engine->loop->now;

    device_set_add(&watch->touched, device->slot);
    check_by(engine, MAX(now + SOON_MS, (watch->checking ? now : watch->checked_at) + SHORTEST_MS));
}

int usage_open(struct engine *engine)
{
    engine->usage_watch = calloc(1, sizeof(*engine->usage_watch));
    if (!engine->usage_watch)
        return -ENOMEM;
    engine->usage_watch->due_at = NEVER;
    return 0;
}

void usage_close(struct engine *engine)
{
    if (engine->usage_watch)
        timer_stop(&engine->usage_watch->timer);
    free(engine->usage_watch);
}
