/* Standing leases for system services, by Service=. */
#include "daemon/engine/machine/discovery.h"

#include "daemon/loop/log.h"
#include "daemon/state/lease.h"

#include <string.h>

uint64_t service_tenant_id(const char *device)
{
    return name_hash(device) | TENANT_SERVICE;
}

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

static void lease_to_service(struct server *server, const char *device, const struct device_set *devices)
{
    struct tenancy *tenancy = tenancy_new(server, LEASE_SERVICE, &(struct credentials){0}, "");
    struct refusal refusal;

    if (!tenancy) {
        log_message(LOG_ERR, "no lease for %s: out of memory. `gpuvalet reload` tries again", device);
        return;
    }
    struct request *request = &tenancy->lease.request;
    request->owner = request->tenant.id = service_tenant_id(device);
    TEXT_FORMAT(request->tenant.name, "%s", device);
    request->named = *devices;
    tenancy_set_limits(tenancy);
    tenancy_submit(tenancy, &refusal);
}

void services_reconcile(struct server *server)
{
    struct device_set served = {0};
    struct tenancy *tenancy;

    TAILQ_FOREACH(tenancy, &server->tenancies, link) {
        const struct request *request = &tenancy->lease.request;
        if (request->kind != LEASE_SERVICE || tenancy->lease.state >= LEASE_ENDING)
            continue;
        struct device_set kept =
            devices_kept_for(&server->policy, gpu_slot_of(device_set_next(&request->named, 0)), request->tenant.id);
        if (device_set_covers(&kept, &request->named))
            served = device_set_either(&served, &request->named);
        else
            policy_end(&server->policy, &tenancy->lease, END_RELEASED, "Service= no longer gives it that GPU");
    }
    for (unsigned gpu_slot = 0; gpu_slot < GPU_SLOTS; gpu_slot++) {
        struct gpu_settings settings;
        if (!server->slots[gpu_slot].gpu)
            continue;
        config_gpu_settings(&server->config, server->slots[gpu_slot].pci, false, &settings);
        struct device_set kept = devices_kept_for(&server->policy, gpu_slot, service_tenant_id(settings.service));
        if (!device_set_covers(&served, &kept))
            lease_to_service(server, settings.service, &kept);
    }
}

bool services_await_driver(const struct server *server)
{
    for (const struct gpu *gpu = server->machine->gpus; gpu < server->machine->gpus + server->machine->gpu_count;
         gpu++) {
        struct gpu_settings settings;
        config_gpu_settings(&server->config, gpu->pci, false, &settings);
        if (settings.service[0] && !gpu->usable && (!gpu->driver[0] || strcmp(gpu->driver, "amdgpu") == 0))
            return true;
    }
    return false;
}
