/* Tells the policy which devices there are. */
#include "daemon/engine/machine/discovery.h"

#include "common/base/quantity.h"
#include "common/base/scope.h"
#include "common/probe/shared_memory.h"
#include "daemon/host/gpu/power.h"
#include "daemon/loop/log.h"
#include "daemon/providers/login.h"
#include "daemon/state/device.h"
#include "daemon/state/records.h"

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

const struct gpu_slot *slot_by_address(const struct server *server, const char *pci)
{
    for (unsigned i = 0; i < GPU_SLOTS; i++)
        if (strcmp(server->slots[i].pci, pci) == 0)
            return &server->slots[i];
    return NULL;
}

static struct device_facts gpu_facts(const struct server *server, const struct gpu_slot *slot)
{
    const struct gpu *gpu = slot->gpu;
    struct gpu_settings settings;

    config_gpu_settings(&server->config, gpu->pci, slot->display || gpu->integrated, &settings);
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
                                 .handles_ignored = server->config.ignore_handle_fault,
                                 .display = slot->display,
                                 .integrated = gpu->integrated,
                                 .has_isolation = gpu->has_isolation,
                                 .xgmi_hive = gpu->xgmi_hive,
                                 .numa_node = gpu->numa_node};
    facts.blocks_xnack = gpu_blocks_xnack(gpu);
    TEXT_FORMAT(facts.memory_obstacle, "%s", memory_obstacle_text(gpu_memory_obstacle(gpu)));
    TEXT_FORMAT(facts.unusable_reason, "%s", gpu->remark);
    proof_fill_facts(slot, &facts);
    return facts;
}

static bool is_bound_anew(const struct station *first, const struct gpu_findings *findings)
{
    return first && first->instance / PARTITION_COUNTS != findings->instance / PARTITION_COUNTS;
}

static int list_gpu(struct server *server, uint32_t index, const struct gpu_findings *findings,
                    struct inventory *inventory)
{
    const struct gpu *gpu = &server->machine->gpus[index];
    const struct gpu_slot *found = slot_by_address(server, gpu->pci);

    if (!found && !(found = slot_by_address(server, ""))) {
        log_message(LOG_ERR, "cannot lease %s: more than %d GPUs have been seen since boot", gpu->pci, GPU_SLOTS);
        return 0;
    }
    unsigned gpu_slot = (unsigned)(found - server->slots);
    struct gpu_slot *slot = &server->slots[gpu_slot];
    TEXT_FORMAT(slot->pci, "%s", gpu->pci);
    slot->gpu = gpu;
    slot->display = findings->display;
    proof_check_subject(&slot->proof, gpu);
    if (gpu->usable && is_bound_anew(server->stations[(size_t)gpu_slot * PARTITIONS_PER_GPU], findings)) {
        slot->proof.runs += slot->proof.runs > 0; /* or a former partition's stored copy could be taken for as new */
        slot->proof.stale = true;
        slot->proof.switch_cleans = false;
        slot->proof.allocation = ALLOCATION_UNKNOWN; /* it may be another build of the module */
    }
    slot->seen_usable |= gpu->usable;
    slot->usage = (struct gpu_usage){.vram_used_bytes = -1, .busy_percent = -1};
    for (uint32_t p = 0; p < (gpu->usable ? gpu->partition_count : 1); p++) {
        const struct partition *partition = gpu->usable ? &gpu->partitions[p] : NULL;
        struct device_listing *listing = &inventory->listings[inventory->count];
        listing->slot = gpu_slot * PARTITIONS_PER_GPU + (partition ? partition->index : 0);
        listing->facts = gpu_facts(server, slot);
        listing->facts.kfd_locked = server->kfd_locked && partition && partition->gpu_id;
        if (partition)
            listing->facts.vram_bytes = partition->system_bytes ? partition->system_bytes : partition->vram_bytes;
        listing->facts.nominal_vram_bytes = size_nominal(listing->facts.vram_bytes);
        TEXT_FORMAT(listing->facts.id, "%u", index);
        if (partition && gpu->partitioned)
            TEXT_APPEND(listing->facts.id, ".%u", partition->index);
        inventory->origins[inventory->count++] = (struct origin){partition, findings, p};
        if (!station_get(server, listing->slot))
            return -ENOMEM;
    }
    return 0;
}

static bool was_replaced(const struct server *server, const struct inventory *inventory, size_t i)
{
    uint64_t instance = server->stations[inventory->listings[i].slot]->instance;

    return inventory->origins[i].partition && instance && instance != inventory->origins[i].findings->instance;
}

/* A device that was unplugged and plugged in again, or repartitioned, first goes, so that its leases end. */
static void list_without_replaced(struct server *server, struct inventory *inventory)
{
    bool replaced[DEVICE_SLOTS];

    for (size_t i = 0; i < inventory->count; i++) {
        struct device_facts *facts = &inventory->listings[i].facts;
        replaced[i] = was_replaced(server, inventory, i);
        if (!replaced[i])
            continue;
        facts->usable = false;
        TEXT_FORMAT(facts->unusable_reason, "it was unplugged, rebound or repartitioned");
    }
    policy_set_devices(&server->policy, inventory->listings, inventory->count);
    for (size_t i = 0; i < inventory->count; i++)
        inventory->listings[i].facts.usable |= replaced[i];
}

static bool is_split_anew(const struct server *server, const struct inventory *inventory, size_t i)
{
    const struct origin *origin = &inventory->origins[i];
    const struct station *first = server->stations[inventory->listings[i - origin->position].slot];

    return origin->position > 0 && first->instance % PARTITION_COUNTS != origin->findings->instance % PARTITION_COUNTS;
}

/* What an admin has said of a GPU holds for the partitions that a switch makes of it. */
static void inherit_from_first_partition(struct server *server, unsigned slot)
{
    const struct policy_device *first = &server->policy.devices[slot - slot % PARTITIONS_PER_GPU];
    struct policy_device *device = &server->policy.devices[slot];

    policy_drain(&server->policy, device, first->drained, first->drain_reason);
    policy_hold(&server->policy, device, first->held);
    device->isolation_by_hand = first->isolation_by_hand;
    /* Once the first is stored, the next daemon cannot tell that there was a switch. */
    station_save(server->stations[slot]);
}

static void take_origin(struct server *server, unsigned slot, const struct origin *origin)
{
    struct station *station = server->stations[slot];
    struct policy_device *device = station->device;

    if (!origin->partition)
        return;
    if (station->instance != origin->findings->instance || !device->facts.usable)
        policy_isolation_seen(&server->policy, device, origin->partition->isolated, false);
    /* An exempt process cannot have opened it unrecorded either: the nodes were closed until now. */
    if (origin->findings->unused && !station->instance && !server->store.damaged) {
        device->dirty_state = device->before_scrub = DIRTY_NONE;
        station->clean_mark = origin->findings->exempt_opens[origin->position];
    }
    station->instance = origin->findings->instance;
    station->render_minor = origin->partition->render_minor;
}

static int resume(struct server *server, struct inventory *inventory, struct error *error)
{
    for (unsigned slot = 0; slot < DEVICE_SLOTS; slot++) {
        struct station *station = server->stations[slot];
        /* With no gate, or no record of it, anybody may have been there. A device that is gone has no listing. */
        if (station && (server->gate_was_down || server->store.damaged)) {
            station->device->dirty_state = station->device->vram = DIRTY_UNKNOWN;
            station->device->used_natively = true;
            station->clean_mark = MARK_SUSPECT;
        }
        if (station)
            device_set_add(&server->policy.listed, slot);
    }
    list_without_replaced(server, inventory);
    for (size_t i = 0; i < inventory->count; i++) {
        const struct origin *origin = &inventory->origins[i];
        unsigned slot = inventory->listings[i].slot;
        if (!origin->partition)
            continue;
        server->stations[slot]->render_minor = origin->partition->render_minor;
        policy_isolation_seen(&server->policy, &server->policy.devices[slot], origin->partition->isolated, false);
        server->policy.power[gpu_slot_of(slot)].owed =
            power_is_saved(server->power_directory, server->slots[gpu_slot_of(slot)].gpu);
    }
    int r = records_resume(server, error);
    sessions_resume(server);
    return r;
}

int inventory_apply(struct server *server, const struct findings *findings, struct error *error)
{
    AUTO_FREE struct inventory *inventory = calloc(1, sizeof(*inventory));
    size_t size = offsetof(struct machine, gpus) + findings->machine.gpu_count * sizeof(struct gpu);
    bool starting = !server->policy.running;
    int r = inventory ? 0 : -ENOMEM;

    memcpy(server->machine, &findings->machine, size);
    server->topology_generation = findings->topology_generation;
    server->kfd_locked = findings->kfd_locked;
    for (unsigned i = 0; i < GPU_SLOTS; i++)
        server->slots[i].gpu = NULL;
    for (uint32_t i = 0; r == 0 && i < server->machine->gpu_count; i++)
        r = list_gpu(server, i, &findings->gpus[i], inventory);
    if (r < 0)
        return error_set(error, r, "out of memory while listing the GPUs");
    if (starting && (r = resume(server, inventory, error)) < 0)
        return r;
    if (!starting) {
        list_without_replaced(server, inventory);
        /* Before a new device's minor takes the old one's place. */
        for (struct policy_lease *lease = TAILQ_FIRST(&server->policy.granted); lease; lease = TAILQ_NEXT(lease, link))
            if (lease->state == LEASE_ENDING)
                tenancy_close_gate(tenancy_of(lease));
    }
    for (size_t i = 0; i < inventory->count; i++)
        if (is_split_anew(server, inventory, i))
            inherit_from_first_partition(server, inventory->listings[i].slot);
    for (size_t i = 0; i < inventory->count; i++)
        take_origin(server, inventory->listings[i].slot, &inventory->origins[i]);
    policy_set_devices(&server->policy, inventory->listings, inventory->count);
    if (starting) {
        server->counters.since = server->policy.now;
        policy_resumed(&server->policy);
    }
    return 0;
}
