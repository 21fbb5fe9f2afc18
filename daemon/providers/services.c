#include "daemon/providers/services.h"

#include "daemon/engine/core/leases.h"
#include "daemon/loop/log.h"

#include <string.h>

static struct device_set devices_kept_for(const struct policy *policy, unsigned gpu_slot, uint64_t tenant_id)
{
    struct device_set devices = {0};

    FOR_EACH_DEVICE(slot, &policy->listed) {
        const struct device_facts *facts = &policy->devices[slot].facts;
        if (gpu_slot_of(slot) == gpu_slot && facts->usable && facts->service == tenant_id)
            device_set_add(&devices, slot);
    }
    return devices;
}

static void lease_to_service(struct engine *engine, const char *unit, const struct device_set *devices)
{
    struct lease *lease = lease_new(engine->state, LEASE_SERVICE, &(struct credentials){0}, "");
    struct refusal refusal;

    if (!lease) {
        log_message(LOG_ERR, "no lease for %s: out of memory. `gpuvalet reload` tries again", unit);
        return;
    }

    struct request *request = &lease->model.request;
    request->owner = request->tenant.id = service_tenant_id(unit);
    TEXT_FORMAT(request->tenant.name, "%s", unit);
    request->named = *devices;
    lease_set_limits(engine->state, lease);
    lease_submit(engine, lease, &refusal);
}

void services_reconcile(struct engine *engine)
{
    struct device_set served = {0};
    struct lease *lease;

    TAILQ_FOREACH(lease, &engine->state->leases, link) {
        const struct request *request = &lease->model.request;
        if (request->kind != LEASE_SERVICE || lease->model.state >= LEASE_ENDING)
            continue;
        struct device_set kept =
            devices_kept_for(engine->policy, gpu_slot_of(device_set_next(&request->named, 0)), request->tenant.id);
        if (device_set_covers(&kept, &request->named))
            served = device_set_either(&served, &request->named);
        else
            policy_end(engine->policy, &lease->model, END_RELEASED, "Service= no longer gives it that GPU");
    }
    for (unsigned gpu_slot = 0; gpu_slot < GPU_SLOTS; gpu_slot++) {
        struct gpu_settings settings;
        if (!engine->state->gpus[gpu_slot].probed)
            continue;
        config_gpu_settings(&engine->state->config, engine->state->gpus[gpu_slot].pci, false, &settings);
        struct device_set kept = devices_kept_for(engine->policy, gpu_slot, service_tenant_id(settings.service));
        if (!device_set_covers(&served, &kept))
            lease_to_service(engine, settings.service, &kept);
    }
}

bool services_are_preparing(const struct engine *engine)
{
    const struct machine *machine = &engine->state->machine;
    const struct policy_lease *lease;

    TAILQ_FOREACH(lease, &engine->policy->granted, link)
        if (lease->request.kind == LEASE_SERVICE && lease->state == LEASE_ADMITTING)
            return true;
    for (const struct gpu *gpu = machine->gpus; gpu < machine->gpus + machine->gpu_count; gpu++) {
        struct gpu_settings settings;

        config_gpu_settings(&engine->state->config, gpu->pci, false, &settings);
        if (settings.service[0] && !gpu->usable && (!gpu->driver[0] || strcmp(gpu->driver, "amdgpu") == 0))
            return true;
    }
    return false;
}
