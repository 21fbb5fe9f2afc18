#include "daemon/engine/core/devices.h"

#include "daemon/engine/core/engine.h"
#include "daemon/loop/log.h"
#include "daemon/policy/tenant_id.h"
#include "daemon/report/audit.h"
#include "daemon/state/records.h"

#include <string.h>

static void on_deadline(void *context)
{
    struct device *device = context;

    policy_device_timer(device->engine->policy, device->model);
}

void device_save(struct device *device)
{
    struct engine *engine = device->engine;
    int r = record_device(engine->state, device);

    if (r < 0 && !device->unsaved)
        log_message(LOG_ERR, "cannot store the state of GPU %s in %s: %s. Free some space there",
                    device->model->facts.id, engine->host.options.state_directory, strerror(-r));
    device->unsaved = r < 0;
    timer_set(engine->loop, &device->work.deadline, device_deadline(device->model), on_deadline, device);
    engine->state->changed = true;
}

bool device_has_fence(const struct device *device)
{
    return device_is_fenced(device->engine->policy, device->model);
}

void device_copy_for_task(const struct device *device, struct task_device *copy)
{
    const struct gpu *gpu = device->gpu->probed;
    const struct partition *partition = device_partition(device);

    copy->slot = device->slot;
    TEXT_FORMAT(copy->id, "%s", device->model->facts.id);
    copy->record = device->record;
    copy->fenced = device_has_fence(device);
    copy->present = partition != NULL;
    copy->position = partition ? (uint32_t)(partition - gpu->partitions) : 0;
    if (gpu)
        copy->gpu = *gpu;
}

struct machine_stamp machine_stamp_of(const struct state *state)
{
    return (struct machine_stamp){state->topology_generation, state->kfd_locked};
}

struct holder_filter holder_filter_of_tenant(const struct tenant *tenant, uint64_t newest_client)
{
    struct holder_filter filter = {0};

    if (tenant->id & TENANT_SERVICE)
        TEXT_FORMAT(filter.unit, "%s", tenant->name);
    else
        filter = holder_filter_of_user(tenant_id_uid(tenant->id));
    filter.newest_client = newest_client;
    return filter;
}

void holder_filter_add_cgroups(struct holder_filter *filter, const struct lease *lease)
{
    if (!lease_is_external(&lease->model) || !lease->engine->state->has_gate)
        return;
    filter->cgroup_root = lease->engine->host.cgroup_root;
    filter->cgroup_count = lease_cgroup_count(lease);
    for (unsigned i = 0; i < filter->cgroup_count; i++)
        filter->cgroups[i] = lease_cgroup(lease, i);
}

void device_note_clean(struct device *device, const struct registers_result *result)
{
    struct engine *engine = device->engine;

    TEXT_FORMAT(device->clean_failure, "%s", result->failure);
    if (result->cleaned) {
        device->exempt_opens_at_clean = result->exempt_opens;
        device->residents = result->residents;
        device->cleaned_sequence = loop_next_sequence(engine->loop);
        device->cleaned_at = wall_time(engine->loop->now);
    }
    if (result->cleaned || result->failure[0] || device->reported_lease_id != device->model->last_lease_id)
        audit_clean(engine->reporter, device, result->cleaned);
    device->reported_lease_id = device->model->last_lease_id;
}
