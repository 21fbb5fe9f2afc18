#include "daemon/policy/model/fit.h"

#include "daemon/policy/model/device.h"
#include "daemon/policy/model/isolation.h"
#include "daemon/policy/model/lease.h"
#include "daemon/policy/model/neighbours.h"
#include "daemon/policy/model/refusal.h"
#include "daemon/policy/model/shared_memory.h"
#include "daemon/policy/model/vram.h"

#include <inttypes.h>
#include <stddef.h>
#include <string.h>

static struct device_set request_pool(const struct policy *policy, const struct request *request)
{
    return device_set_empty(&request->named) ? policy->pool : request->named;
}

static bool device_suits_vm(const struct policy *policy, const struct request *request, unsigned slot,
                            struct refusal *refusal)
{
    const struct policy_device *device = &policy->devices[slot];
    const struct policy_lease *victim = request_unbind_victim(policy, request);
    const char *id = device->facts.id;
    int gpu_length = (int)strcspn(id, ".");
    bool is_own = device->absence == ABSENCE_VM && device->last_tenant.id == request->tenant.id;

    /* Linux 7.3 frees a partition's DRM device at an unbind, while any process can still reach it through KFD. */
    if (device->facts.partitioned)
        return refuse(
            refusal, REFUSED_UNAVAILABLE,
            "GPU %.*s is partitioned, and taking it from amdgpu could crash the host: run `gpuvalet partition "
            "%.*s spx` first",
            gpu_length, id, gpu_length, id);
    if (device->facts.other_driver && !device->lease && !is_own && device_must_be_clean(policy, device))
        return refuse(refusal, REFUSED_UNAVAILABLE,
                      "GPU %s may hold the data of %s, and cannot be cleaned while %s. Bind it to amdgpu and give its "
                      "<hostdev> managed='yes', or set Mode=ignore for it",
                      id, device->absence == ABSENCE_VM ? device->last_tenant.name : "an earlier tenant",
                      device->facts.unusable_reason);
    if (victim && !device->lease)
        return refuse(refusal, REFUSED_BUSY,
                      "taking GPU %s from amdgpu would stop the work of %s on GPU %s for good, by a fault of the "
                      "driver: start the VM once no lease but a VM's is left (IgnoreUnbindFault=)",
                      id, victim->request.tenant.name, policy->devices[device_set_next(&victim->devices, 0)].facts.id);
    return true;
}

static bool device_could_serve(const struct policy *policy, const struct request *request, unsigned slot,
                               struct refusal *refusal)
{
    const struct policy_device *device = &policy->devices[slot];
    const struct device_facts *facts = &device->facts;

    if (facts->mode == MODE_IGNORE)
        return refuse(refusal, REFUSED_UNAVAILABLE, "GPU %s is not leased: it has Mode=ignore", facts->id);
    if (!((request->allowed_gpus >> gpu_slot_of(slot)) & 1))
        return refuse(refusal, REFUSED_DENIED,
                      "%s may not use GPU %s: ask an admin about AllowUsers= and AllowGroups=", request->tenant.name,
                      facts->id);
    if (facts->service && facts->service != request->tenant.id)
        return refuse(refusal, REFUSED_DENIED, "GPU %s is kept for a system service by Service=", facts->id);
    if (facts->scheduler && !request_kind(request)->scheduled)
        return refuse(refusal, REFUSED_DENIED,
                      "GPU %s belongs to the cluster's scheduler (Scheduler=yes): ask that for it, with `srun "
                      "--gres=gpu:1` or in a pod's resources",
                      facts->id);
    if (!facts->scheduler && request_kind(request)->kubernetes)
        return refuse(refusal, REFUSED_DENIED,
                      "GPU %s is not the cluster's: an admin can give it Scheduler=yes in gpuvalet.conf", facts->id);
    if (request_kind(request)->passthrough && !device_suits_vm(policy, request, slot, refusal))
        return false;
    if (!facts->usable)
        return true;
    if (!device_has_target(device, request))
        return refuse(refusal, REFUSED_UNAVAILABLE, "GPU %s is %s%s, and %s was asked for", facts->id,
                      facts->target[0] ? "a " : "not listed by KFD", facts->target, request->target);
    if (!device_suits_memory(policy, request, slot, refusal))
        return false;
    if (!device_has_vram(device, request->min_vram_bytes))
        return refuse(refusal, REFUSED_UNAVAILABLE,
                      "GPU %s has %" PRIu64 " MiB of VRAM, and %" PRIu64 " were asked for", facts->id,
                      facts->vram_bytes >> 20, request->min_vram_bytes >> 20);
    if (policy->settings.enforce && device_isolation_rule(device) == ISOLATION_ON && !facts->has_isolation)
        return refuse(
            refusal, REFUSED_UNAVAILABLE,
            "GPU %s has Isolation=on, but its driver has no enforce_isolation: an admin can set Isolation=auto",
            facts->id);
    if (device_must_be_clean(policy, device) && !device_has_cleaner(device) &&
        device_holds_anothers_data(device, request->tenant.id) && !device_may_be_adopted(device, request))
        return refuse(
            refusal, REFUSED_UNAVAILABLE,
            "GPU %s may still hold %s's data and cannot be cleaned%s: %s. An admin can allow %s in "
            "gpuvalet.conf; a reboot also clears it",
            facts->id,
            device->dirty_state == DIRTY_TENANT ? name_told_to(request, &device->last_tenant) : "an earlier user",
            facts->cleaning == CLEANING_SCRUB ? " as Clean=firmware demands" : "", facts->cleaner_remark,
            facts->cleaning == CLEANING_SCRUB ? "the scrub with Clean=required" : "it anyway with Clean=best-effort");
    return true;
}

static bool device_is_available(const struct policy_device *device, const struct request *request,
                                struct refusal *refusal)
{
    /* A VM's GPU is busy rather than offline, but a booking must know how it is partitioned. */
    bool needs_amdgpu = device_is_with_vm(device) ? request->booked
                                                  : !device->facts.other_driver || !request_kind(request)->passthrough;

    if (!device->facts.usable && needs_amdgpu)
        return refuse(refusal, REFUSED_UNAVAILABLE, "GPU %s is offline: %s", device->facts.id, device_reason(device));
    if (!device_can_begin_jobs(device, refusal))
        return false;
    if (device->drained)
        return refuse(refusal, REFUSED_UNAVAILABLE, "GPU %s is offline: %s. `gpuvalet resume %s` brings it back",
                      device->facts.id, reason_told_to(request, device->drain_reason), device->facts.id);
    if (device->step == STEP_FAILED)
        return refuse(refusal, REFUSED_UNAVAILABLE, "GPU %s is quarantined: %s. An admin can try `gpuvalet clean %s`",
                      device->facts.id, reason_told_to(request, device->reason), device->facts.id);
    return true;
}

bool request_suits(const struct policy *policy, const struct request *request, unsigned slot, struct refusal *refusal)
{
    return device_could_serve(policy, request, slot, refusal) &&
           device_is_available(&policy->devices[slot], request, refusal);
}

struct device_set request_suitable(const struct policy *policy, const struct request *request,
                                   const struct device_set *among)
{
    struct device_set pool = request_pool(policy, request);
    struct device_set suitable = device_set_both(&pool, among);

    FOR_EACH_DEVICE(slot, &suitable)
        if (!request_suits(policy, request, slot, NULL))
            device_set_remove(&suitable, slot);
    return suitable;
}

enum closeness {
    SAME_GPU,
    SAME_HIVE_AND_NUMA_NODE,
    SAME_HIVE,
    SAME_NUMA_NODE,
    ANYWHERE
};

static bool go_together(const struct policy *policy, unsigned a, unsigned b, enum closeness closeness)
{
    const struct device_facts *first = &policy->devices[a].facts;
    const struct device_facts *second = &policy->devices[b].facts;
    bool same_hive = first->xgmi_hive && first->xgmi_hive == second->xgmi_hive;
    bool same_node = first->numa_node == second->numa_node;
    uint64_t larger = first->vram_bytes > second->vram_bytes ? first->vram_bytes : second->vram_bytes;
    uint64_t smaller = first->vram_bytes + second->vram_bytes - larger;

    if (!first->usable || !second->usable) /* a VM has it, and its size is not known */
        return closeness == ANYWHERE;
    /* Devices of one model differ a little, by the VRAM that firmware keeps for itself. */
    if (first->partitioned != second->partitioned || larger - smaller > larger / 16)
        return false;
    switch (closeness) {
    case SAME_GPU:
        return gpu_slot_of(a) == gpu_slot_of(b);
    case SAME_HIVE_AND_NUMA_NODE:
        return same_hive && same_node;
    case SAME_HIVE:
        return same_hive;
    case SAME_NUMA_NODE:
        return same_node;
    default:
        return true;
    }
}

enum {
    RANKS = 4
};

/* A tenant goes back to its own GPU if that cannot be cleaned, and so leaves the unused GPUs for others. */
static unsigned rank(const struct policy_device *device, const struct request *request)
{
    bool own = !device_has_cleaner(device) && device->dirty_state == DIRTY_TENANT &&
               device->last_tenant.id == request->tenant.id;

    return (own ? 0U : 1U) + (device->facts.integrated ? 2U : 0U);
}

static bool pick_around(const struct policy *policy, const unsigned *candidates, unsigned count, unsigned seed,
                        enum closeness closeness, unsigned wanted, struct device_set *picked)
{
    *picked = (struct device_set){0};
    for (unsigned i = 0; i < count && wanted > 0; i++) {
        if (go_together(policy, seed, candidates[i], closeness)) {
            device_set_add(picked, candidates[i]);
            wanted--;
        }
    }
    return wanted == 0;
}

bool request_pick(const struct policy *policy, const struct request *request, const struct device_set *suitable,
                  struct device_set *picked)
{
    unsigned candidates[DEVICE_SLOTS];
    unsigned count = 0;

    if (!device_set_empty(&request->named)) {
        *picked = request->named;
        return device_set_covers(suitable, &request->named);
    }
    unsigned available = device_set_count(suitable);
    if (available < request->count)
        return false;
    if (available == 1) {
        *picked = *suitable;
        return true;
    }
    for (unsigned wanted_rank = 0; wanted_rank < RANKS; wanted_rank++)
        for (unsigned i = 0; i < policy->device_count; i++)
            if (device_set_has(suitable, policy->order[i]) &&
                rank(&policy->devices[policy->order[i]], request) == wanted_rank)
                candidates[count++] = policy->order[i];
    for (enum closeness closeness = SAME_GPU; closeness <= ANYWHERE; closeness++)
        for (unsigned i = 0; i < count; i++)
            if (pick_around(policy, candidates, count, candidates[i], closeness, request->count, picked))
                return true;
    return false;
}

bool request_pick_least_used(const struct policy *policy, const struct request *request,
                             const struct device_set *suitable, struct device_set *picked)
{
    struct device_set quiet = {0};

    if (!request_pick(policy, request, suitable, picked))
        return false;
    for (unsigned most_leases = 1; !request_pick(policy, request, &quiet, picked); most_leases++)
        FOR_EACH_DEVICE(slot, suitable)
            if (policy->devices[slot].lease_count <= most_leases)
                device_set_add(&quiet, slot);
    return true;
}

static void explain_small_pool(const struct policy *policy, const struct request *request,
                               const struct device_set *pool, struct refusal *refusal)
{
    unsigned size = device_set_count(pool);

    if (policy->device_count == 0)
        refuse(refusal, REFUSED_UNAVAILABLE, "this host has no AMD GPU");
    else if (size == 0)
        refuse(refusal, REFUSED_UNAVAILABLE, "no GPU can be leased: GPU %s is offline: %s",
               policy->devices[policy->order[0]].facts.id, device_reason(&policy->devices[policy->order[0]]));
    else
        refuse(refusal, REFUSED_UNAVAILABLE, "%u GPUs of one size were asked for, and this host has %u to lease%s",
               request->count, size, size < request->count ? "" : ", of different sizes: name them with -g");
}

enum outlook request_outlook(const struct policy *policy, const struct request *request, struct refusal *refusal)
{
    struct device_set pool = request_pool(policy, request);
    struct device_set possible = {0};
    struct device_set available = {0};
    struct device_set picked;
    unsigned first_impossible = DEVICE_SLOTS;
    unsigned first_out_of_service = DEVICE_SLOTS;

    if (request_size(request) > request->max_devices) {
        refuse(refusal, REFUSED_DENIED, "%s may have %u GPU%s at once (MaxGPUs=), and asked for %u",
               request->tenant.name, request->max_devices, request->max_devices == 1 ? "" : "s", request_size(request));
        return OUTLOOK_HOPELESS;
    }
    if (request_size(request) == 1)
        FOR_EACH_DEVICE(slot, &pool)
            if (request_suits(policy, request, slot, NULL))
                return OUTLOOK_GOOD;
    if (!request_pick(policy, request, &pool, &picked)) {
        explain_small_pool(policy, request, &pool, refusal);
        return OUTLOOK_STALLED;
    }
    FOR_EACH_DEVICE(slot, &pool) {
        if (!device_could_serve(policy, request, slot, NULL)) {
            first_impossible = first_impossible < slot ? first_impossible : slot;
            continue;
        }
        device_set_add(&possible, slot);
        if (device_is_available(&policy->devices[slot], request, NULL))
            device_set_add(&available, slot);
        else if (slot < first_out_of_service)
            first_out_of_service = slot;
    }
    if (request_pick(policy, request, &available, &picked))
        return OUTLOOK_GOOD;
    if (request_pick(policy, request, &possible, &picked)) {
        device_is_available(&policy->devices[first_out_of_service], request, refusal);
        return OUTLOOK_STALLED;
    }
    device_could_serve(policy, request, first_impossible, refusal);
    return OUTLOOK_HOPELESS;
}

bool request_depends_on(const struct policy *policy, const struct request *request, const struct device_set *devices)
{
    struct device_set others = device_set_without(&policy->listed, devices);
    struct device_set suitable = request_suitable(policy, request, &others);
    struct device_set picked;
    struct refusal refusal;

    return !request_pick(policy, request, &suitable, &picked) &&
           request_outlook(policy, request, &refusal) == OUTLOOK_GOOD;
}

/* A neighbour whose hand-over goes well is gone in a moment. */
static bool has_staying_neighbour(const struct policy *policy, unsigned slot)
{
    struct device_set neighbours = devices_of_gpu(policy, slot);

    device_set_remove(&neighbours, slot);
    FOR_EACH_DEVICE(other, &neighbours)
        if (policy->devices[other].lease || policy->devices[other].holders != HOLDERS_NONE)
            return true;
    return false;
}

static bool suits_new_tenant(const struct policy *policy, unsigned slot, struct refusal *why)
{
    static const struct request stranger = {.kind = LEASE_POD, .tenant.id = NO_TENANT};
    const struct policy_device *device = &policy->devices[slot];

    if (device->drained)
        return refuse(why, REFUSED_UNAVAILABLE, "%s", device->drain_reason[0] ? device->drain_reason : "it is drained");
    if (device->facts.kfd_locked)
        return refuse(why, REFUSED_UNAVAILABLE, KFD_LOCKED_REASON);
    if (device->facts.mode != MODE_MANAGED)
        return refuse(why, REFUSED_UNAVAILABLE, "it is not managed: an admin can set Mode=managed");
    if (device->facts.service)
        return refuse(why, REFUSED_UNAVAILABLE, "it is kept for a system service by Service=");
    if (device->lease)
        return true;
    if (device_must_be_clean(policy, device) && !device_has_cleaner(device) &&
        device_holds_anothers_data(device, NO_TENANT))
        return refuse(why, REFUSED_UNAVAILABLE, "it may hold an earlier tenant's data and cannot be cleaned: %s",
                      device->facts.cleaner_remark);
    if (!has_staying_neighbour(policy, slot))
        return true;
    if (handles_bar(policy, slot, &stranger, false))
        return refuse(why, REFUSED_BUSY, "another partition of its GPU is in use, and " HANDLES_UNSAFE_REASON);
    if (vram_bars(policy, slot, NO_TENANT))
        return refuse(why, REFUSED_BUSY, "another partition of its GPU is in use, and " VRAM_UNCLEARED_REASON);
    return true;
}

bool device_has_obstacle(const struct policy *policy, unsigned slot, struct refusal *why)
{
    return !suits_new_tenant(policy, slot, why);
}
