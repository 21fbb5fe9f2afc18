#include "daemon/engine/lease/usage.h"

#include "daemon/engine/core/devices.h"
#include "daemon/engine/core/task_runner.h"

#include <sys/param.h>

enum {
    SOON_MS = 50,       /* a close is announced just before the kernel forgets the client */
    INTERVAL_MS = 1000, /* between checks, however often a monitor opens the node */
    LOGGED_OUT_MS = 30000,
    TIMEOUT_MS = 30000,
};

void usage_plan_device(const struct lease *lease, const struct device *device, struct filtered_device *plan)
{
    device_copy_for_task(device, &plan->device);
    plan->filter = holder_filter_of_tenant(&lease->model.request.tenant, device->newest_client);
}

void usage_plan(const struct lease *lease, const struct device_set *devices, struct usage_check_input *input)
{
    FOR_EACH_DEVICE(slot, devices)
        usage_plan_device(lease, lease->engine->state->devices[slot], &input->devices[input->count++]);
}

static void on_timer(void *lease)
{
    usage_check(lease);
}

static void on_checked(void *owner, const struct task *task)
{
    struct engine *engine = owner;
    struct lease *lease = lease_find(engine->state, task->tag);
    const struct usage_check_result *result = task->result;
    bool in_use = task->failure || result->in_use;

    if (!lease)
        return;
    lease->work.checking_usage = false;
    lease->work.usage_checked_at = engine->loop->now;
    if (lease->work.check_usage_again)
        usage_check_soon(lease);
    else if (lease->model.closing || task->failure)
        timer_set_in(engine->loop, &lease->work.usage_timer, LOGGED_OUT_MS, on_timer, lease);
    /* An open or a close during the check makes "idle" unsafe to act on. */
    if (in_use || !lease->work.check_usage_again)
        policy_usage(engine->policy, &lease->model, in_use);
}

void usage_check(struct lease *lease)
{
    lease->work.check_usage_again = lease->work.checking_usage;
    if (lease->work.checking_usage || lease->model.state != LEASE_ACTIVE)
        return;

    struct task *task = task_new(lease->engine, &usage_check_task, on_checked, lease->engine);
    if (!task)
        return;
    usage_plan(lease, &lease->model.devices, task->input);
    timer_stop(&lease->work.usage_timer);
    lease->work.checking_usage = true;
    task->tag = lease->model.id;
    task_start(task, TIMEOUT_MS);
}

void usage_check_soon(struct lease *lease)
{
    struct lease_work *work = &lease->work;
    struct loop *loop = lease->engine->loop;
    bool timer_is_short = work->check_usage_again && timer_is_set(&work->usage_timer);

    work->check_usage_again = true;
    if (!work->checking_usage && !timer_is_short)
        timer_set(loop, &work->usage_timer, MAX(loop->now + SOON_MS, work->usage_checked_at + INTERVAL_MS), on_timer,
                  lease);
}
