#include "daemon/engine/lease/waiting.h"

#include "daemon/engine/core/leases.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/policy/model/refusal.h"
#include "daemon/tasks/users/stop_check.h"

#include <inttypes.h>

enum {
    CHECK_TIMEOUT_MS = 3000
};

/* A check that fails costs nobody a turn. */
static void on_client_checked(void *owner, const struct task *task)
{
    struct engine *engine = owner;
    struct lease *lease = lease_find(engine->state, task->tag);
    bool stopped = !task->failure && *(const bool *)task->result;

    if (!lease)
        return;
    policy_client_seen(engine->policy, &lease->model, stopped);
    if (lease->model.stopped)
        lease_notify(lease, "this request was passed over while its process was stopped, and has kept its place");
}

void waiting_check_client(struct lease *lease)
{
    struct task *task = task_new(lease->engine, &stop_check_task, on_client_checked, lease->engine);

    if (!task)
        return;
    *(pid_t *)task->input = lease->client.pidref.pid;
    task->tag = lease->model.id;
    task_start(task, CHECK_TIMEOUT_MS);
}

void waiting_tell_holder(struct lease *lease)
{
    const struct policy *policy = lease->engine->policy;
    const struct policy_lease *model = &lease->model;
    const struct policy_lease *waiter = model->state == LEASE_ACTIVE ? lease_wanted_by(policy, model) : NULL;
    char wanted[REASON_SIZE / 2];
    char held[REASON_SIZE / 2];

    if (!waiter)
        return;
    request_describe(policy, &waiter->request, wanted, sizeof(wanted));
    devices_describe(policy, &model->devices, held, sizeof(held));
    lease_notify(lease, "%s is waiting for %s, and your lease %" PRIu64 " has %s%s",
                 name_told_to(&model->request, &waiter->request.tenant), wanted, model->id, held,
                 lease_is_user_wide(model) ? "; `gpuvalet release` when you are done" : "");
}

void waiting_tell_outside(struct lease *lease)
{
    if (lease->model.state == LEASE_WAITING)
        lease_notify(lease, "your reservation has ended, so this job now waits in line with everybody else's");
}
