#include "daemon/engine/lease/isolation.h"

#include "daemon/engine/core/devices.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/engine/lease/handover.h"
#include "daemon/loop/log.h"
#include "daemon/tasks/clean/isolate.h"

#include <stdlib.h>
#include <string.h>

static void on_isolated(void *owner, const struct task *task)
{
    struct device *device = owner;
    struct policy *policy = device->engine->policy;
    const struct isolate_input *input = task->input;
    const struct isolate_result *result = task->result;

    if (task->interrupted) {
        isolation_apply(device);
        return;
    }
    free(device->isolation_failure);
    device->isolation_failure = task->failure ? strdup(task->failure) : NULL;
    if (task->failure)
        log_message(LOG_ERR, "cannot set the isolation of GPU %s: %s", device->model->facts.id, task->failure);
    else if (input->wish != TARGET_UNCHANGED)
        policy_isolation_seen(policy, device->model, input->wish == TARGET_ON, result->changed);
    policy_isolated(policy, device->model);
    handover_resume_cleans(device);
}

void isolation_apply(struct device *device)
{
    struct task *task = task_new(device->engine, &isolate_task, on_isolated, device);

    if (!task)
        return;

    struct isolate_input *input = task->input;
    device_copy_for_task(device, &input->device);
    input->wish = device_isolation_target(device->engine->policy, device->model);
    task_start(task, device->engine->state->config.clean_timeout_ms);
}
