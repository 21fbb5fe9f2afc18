#include "daemon/engine/machine/spells.h"

#include "daemon/engine/core/devices.h"
#include "daemon/engine/core/leases.h"
#include "daemon/report/audit.h"

static void warn_other_tenants(const struct device *device)
{
    const struct policy *policy = device->engine->policy;
    struct policy_lease *lease;

    TAILQ_FOREACH(lease, &policy->granted, link)
        if (lease->state == LEASE_ACTIVE && !request_kind(&lease->request)->passthrough &&
            !policy->settings.ignore_unbind_fault)
            lease_notify(lease_of(lease),
                         "GPU %s was taken from amdgpu, which can stop the compute work on all other GPUs for good: "
                         "start again any program that stands still",
                         device->model->facts.id);
}

static void begin(struct device *device)
{
    struct engine *engine = device->engine;
    struct spell *spell = &device->spell;

    *spell = (struct spell){
        .id = engine->state->next_lease_id++, .since = engine->loop->now, .began_at = wall_time(engine->loop->now)};
    TEXT_FORMAT(spell->driver, "%s", device->gpu->probed->driver);

    struct tenant driver = spell_tenant(spell);
    policy_spell_began(engine->policy, device->model, &driver, spell->id);
    device_save(device);
    audit_spell_began(engine->reporter, device);
    warn_other_tenants(device);
}

void spells_save_device(struct device *device)
{
    if (device->spell.id && device->model->absence != ABSENCE_SPELL) {
        audit_spell_ended(device->engine->reporter, device);
        device->spell = (struct spell){0};
    }
    /* A GPU that amdgpu has not had since the boot has not left it. */
    if (device->gpu->seen_usable && device_begins_spell(device->model))
        begin(device);
    else
        device_save(device);
}

void spells_note_rebind(struct engine *engine, unsigned gpu_slot)
{
    for (unsigned slot = gpu_slot * PARTITIONS_PER_GPU; gpu_slot_of(slot) == gpu_slot; slot++) {
        struct device *device = engine->state->devices[slot];

        /* The clean that a tenant is still owed stays that tenant's. */
        if (!device || device->reported_lease_id != device->model->last_lease_id)
            continue;
        policy_device_rebound(engine->policy, device->model);
        device->reported_lease_id = device->model->last_lease_id;
    }
}
