#include "daemon/engine/machine/inventory.h"

#include "common/base/gfx_target.h"
#include "common/base/quantity.h"
#include "common/base/scope.h"
#include "common/probe/shared_memory.h"
#include "daemon/engine/core/devices.h"
#include "daemon/engine/lease/access.h"
#include "daemon/engine/machine/restore.h"
#include "daemon/engine/machine/spells.h"
#include "daemon/host/gpu/power_saved.h"
#include "daemon/loop/log.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

_Static_assert((int)GPU_SLOTS == (int)GPU_MAX && (int)PARTITIONS_PER_GPU == (int)PARTITION_MAX,
               "the policy has a slot for all that can be found");

struct inventory {
    size_t count;
    struct device_listing listings[DEVICE_SLOTS];
    struct origin {
        const struct partition *partition; /* NULL for a GPU that is not usable */
        const struct gpu_findings *findings;
        uint32_t position;
    } origins[DEVICE_SLOTS];
};

static struct device_facts gpu_facts(const struct engine *engine, const struct gpu_slot *slot)
{
    const struct gpu *gpu = slot->probed;
    struct gpu_settings settings;

    config_gpu_settings(&engine->state->config, gpu->pci, slot->display || gpu->integrated, &settings);
    struct device_facts facts = {.usable = gpu->usable,
                                 .mode = settings.mode,
                                 .clean = settings.clean,
                                 .isolation = settings.isolation,
                                 .verify = settings.verify,
                                 .slicing = gpu->saves_waves ? settings.slicing : SLICING_OFF,
                                 .service = settings.service[0] ? service_tenant_id(settings.service) : 0,
                                 .scheduler =
                                     settings.scheduler && !settings.service[0] && settings.mode == MODE_MANAGED,
                                 .partitioned = gpu->usable && gpu->partitioned,
                                 .handles_ignored = engine->state->config.ignore_handle_fault,
                                 .display = slot->display,
                                 .integrated = gpu->integrated,
                                 .has_isolation = gpu->has_isolation,
                                 .xgmi_hive = gpu->xgmi_hive,
                                 .numa_node = gpu->numa_node};
    facts.other_driver = gpu->driver[0] && strcmp(gpu->driver, "amdgpu") != 0;
    facts.blocks_xnack = gpu_blocks_xnack(gpu);
    TEXT_FORMAT(facts.memory_obstacle, "%s", memory_obstacle_text(gpu_memory_obstacle(gpu)));
    TEXT_FORMAT(facts.unusable_reason, "%s", gpu->remark);
    verification_fill_facts(&slot->verification, gpu, &facts);
    return facts;
}

static bool is_bound_anew(const struct device *first, const struct gpu_findings *findings)
{
    return first && first->instance / PARTITION_COUNTS != findings->instance / PARTITION_COUNTS;
}

static int list_gpu(struct engine *engine, uint32_t index, const struct gpu_findings *findings,
                    struct inventory *inventory)
{
    const struct gpu *gpu = &engine->state->machine.gpus[index];
    const struct gpu_slot *found = gpu_slot_find(engine->state, gpu->pci);

    if (!found && !(found = gpu_slot_find(engine->state, ""))) {
        log_message(LOG_ERR, "cannot lease %s: more than %d GPUs have been seen since boot", gpu->pci, GPU_SLOTS);
        return 0;
    }
    unsigned gpu_slot = (unsigned)(found - engine->state->gpus);
    struct gpu_slot *slot = &engine->state->gpus[gpu_slot];
    TEXT_FORMAT(slot->pci, "%s", gpu->pci);
    slot->probed = gpu;
    slot->display = findings->display;
    verification_check_subject(&slot->verification, gpu);
    if (gpu->usable && is_bound_anew(engine->state->devices[(size_t)gpu_slot * PARTITIONS_PER_GPU], findings)) {
        /* The stored copy with the most runs wins at a restart, and a former partition's must not. */
        slot->verification.runs += slot->verification.runs > 0;
        slot->verification.stale = true;
        slot->verification.switch_cleans = false;
        slot->verification.allocation = ALLOCATION_UNKNOWN; /* it may be another build of the module */
        spells_note_rebind(engine, gpu_slot);
    }
    if (!gpu->usable || is_bound_anew(engine->state->devices[(size_t)gpu_slot * PARTITIONS_PER_GPU], findings))
        slot->health.counts = (struct memory_health){0};
    slot->health.judged = false;
    slot->seen_usable |= gpu->usable;
    slot->usage = (struct gpu_usage){.vram_used_bytes = -1, .busy_percent = -1};
    for (uint32_t p = 0; p < (gpu->usable ? gpu->partition_count : 1); p++) {
        const struct partition *partition = gpu->usable ? &gpu->partitions[p] : NULL;
        struct device_listing *listing = &inventory->listings[inventory->count];
        listing->slot = gpu_slot * PARTITIONS_PER_GPU + (partition ? partition->index : 0);
        listing->facts = gpu_facts(engine, slot);
        listing->facts.kfd_locked = engine->state->kfd_locked && partition && partition->gpu_id;
        if (partition)
            listing->facts.vram_bytes = partition->system_bytes ? partition->system_bytes : partition->vram_bytes;
        gfx_target_format(partition ? partition->gfx_target_version : 0, listing->facts.target);
        listing->facts.nominal_vram_bytes = size_nominal(listing->facts.vram_bytes);
        TEXT_FORMAT(listing->facts.id, "%u", index);
        if (partition && gpu->partitioned)
            TEXT_APPEND(listing->facts.id, ".%u", partition->index);
        inventory->origins[inventory->count++] = (struct origin){partition, findings, p};

        struct device *device = device_get(engine->state, listing->slot);
        if (!device)
            return -ENOMEM;
        device->engine = engine;
    }
    return 0;
}

static bool was_replaced(const struct engine *engine, const struct inventory *inventory, size_t i)
{
    uint64_t instance = engine->state->devices[inventory->listings[i].slot]->instance;

    return inventory->origins[i].partition && instance && instance != inventory->origins[i].findings->instance;
}

/* A device that was unplugged and plugged in again, or repartitioned, first goes, so that its leases end. */
static void list_without_replaced(struct engine *engine, struct inventory *inventory)
{
    bool replaced[DEVICE_SLOTS];

    for (size_t i = 0; i < inventory->count; i++) {
        struct device_facts *facts = &inventory->listings[i].facts;
        replaced[i] = was_replaced(engine, inventory, i);
        if (!replaced[i])
            continue;
        facts->usable = false;
        TEXT_FORMAT(facts->unusable_reason, "it was unplugged, rebound or repartitioned");
    }
    policy_set_devices(engine->policy, inventory->listings, inventory->count);
    for (size_t i = 0; i < inventory->count; i++)
        inventory->listings[i].facts.usable |= replaced[i];
}

static bool is_split_anew(const struct engine *engine, const struct inventory *inventory, size_t i)
{
    const struct origin *origin = &inventory->origins[i];
    const struct device *first = engine->state->devices[inventory->listings[i - origin->position].slot];

    return origin->position > 0 && first->instance % PARTITION_COUNTS != origin->findings->instance % PARTITION_COUNTS;
}

/* What an admin has said of a GPU holds for the partitions that a switch makes of it. */
static void inherit_from_first_partition(struct engine *engine, unsigned slot)
{
    policy_device_split_off(engine->policy, &engine->policy->devices[slot]);
    /* Now: once the first partition is stored, the next daemon cannot tell that there was a switch. */
    device_save(engine->state->devices[slot]);
}

static void take_origin(struct engine *engine, unsigned slot, const struct origin *origin)
{
    struct device *device = engine->state->devices[slot];
    struct policy_device *model = device->model;

    if (!origin->partition)
        return;
    if (device->instance != origin->findings->instance || !model->facts.usable)
        policy_isolation_seen(engine->policy, model, origin->partition->isolated, false);
    /* An exempt process cannot have opened it unrecorded either: the nodes were closed until now. */
    if (origin->findings->unused && !device->instance && !engine->state->store.damaged) {
        policy_device_unused(engine->policy, model);
        device->exempt_opens_at_clean = origin->findings->exempt_opens[origin->position];
    }
    device->instance = origin->findings->instance;
    device->render_minor = origin->partition->render_minor;
}

static int restore(struct engine *engine, struct inventory *inventory, bool gate_was_down, struct error *error)
{
    struct state *state = engine->state;
    /* With no gate, or no record of it, anybody may have been on a device. */
    bool history_is_lost = gate_was_down || state->store.damaged;

    /* A stored device that has gone has no listing. */
    for (unsigned slot = 0; slot < DEVICE_SLOTS; slot++) {
        struct device *device = state->devices[slot];

        if (!device)
            continue;
        device->engine = engine;
        policy_restore_device(engine->policy, device->model, history_is_lost);
        if (history_is_lost)
            device->exempt_opens_at_clean = EXEMPT_OPENS_UNKNOWN;
    }
    list_without_replaced(engine, inventory);
    for (size_t i = 0; i < inventory->count; i++) {
        const struct partition *partition = inventory->origins[i].partition;
        struct device *device = state->devices[inventory->listings[i].slot];

        if (!partition)
            continue;
        device->render_minor = partition->render_minor;
        policy_isolation_seen(engine->policy, device->model, partition->isolated, false);
        policy_restore_power(engine->policy, device->model,
                             power_is_saved(state->options->power_directory, device->gpu->probed));
    }
    return restore_leases(engine, error);
}

int inventory_apply(struct engine *engine, const struct findings *findings, bool gate_was_down, struct error *error)
{
    AUTO_FREE struct inventory *inventory = calloc(1, sizeof(*inventory));
    size_t size = offsetof(struct machine, gpus) + findings->machine.gpu_count * sizeof(struct gpu);
    bool starting = !engine->policy->running;
    int r = inventory ? 0 : -ENOMEM;

    memcpy(&engine->state->machine, &findings->machine, size);
    engine->state->topology_generation = findings->topology_generation;
    engine->state->kfd_locked = findings->kfd_locked;
    for (unsigned i = 0; i < GPU_SLOTS; i++)
        engine->state->gpus[i].probed = NULL;
    for (uint32_t i = 0; r == 0 && i < engine->state->machine.gpu_count; i++)
        r = list_gpu(engine, i, &findings->gpus[i], inventory);
    if (r < 0)
        return error_set(error, r, "out of memory while listing the GPUs");
    if (starting && (r = restore(engine, inventory, gate_was_down, error)) < 0)
        return r;
    if (!starting) {
        list_without_replaced(engine, inventory);
        /* Before a new device's minor takes the old one's place. */
        for (struct policy_lease *lease = TAILQ_FIRST(&engine->policy->granted); lease; lease = TAILQ_NEXT(lease, link))
            if (lease->state == LEASE_ENDING)
                access_revoke(lease_of(lease));
    }
    for (size_t i = 0; i < inventory->count; i++)
        if (is_split_anew(engine, inventory, i))
            inherit_from_first_partition(engine, inventory->listings[i].slot);
    for (size_t i = 0; i < inventory->count; i++)
        take_origin(engine, inventory->listings[i].slot, &inventory->origins[i]);
    policy_set_devices(engine->policy, inventory->listings, inventory->count);
    if (starting)
        policy_resumed(engine->policy);
    return 0;
}
