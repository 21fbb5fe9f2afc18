#include "daemon/policy/scheduler/backfill.h"

#include "daemon/policy/model/device.h"
#include "daemon/policy/model/lease.h"
#include "daemon/policy/model/limits.h"
#include "daemon/policy/model/waiting.h"
#include "daemon/policy/queues/waitlist.h"

#include <string.h>

/* The time to allow for an admission, and again for a hand-over: more on a device where hand-overs have been slow. */
static uint64_t handover_time(const struct policy *policy, unsigned slot)
{
    const struct histogram *histogram = &policy->devices[slot].histogram;
    uint64_t measured = histogram->handovers ? 2 * histogram->total_time / histogram->handovers : 0;

    return measured > policy->settings.handover_time ? measured : policy->settings.handover_time;
}

/* A borrower would leave the device dirty for good, or keep other users off the partitions beside it. */
static bool loan_would_harm(const struct policy *policy, const struct policy_device *device)
{
    const struct device_facts *facts = &device->facts;
    bool bars_neighbours =
        facts->partitioned && (facts->vram_uncleared || (facts->handles_unsafe && !facts->handles_ignored));

    return device_must_be_clean(policy, device) && (!device_has_cleaner(device) || bars_neighbours);
}

void gaps_add(const struct policy *policy, struct gaps *gaps, const struct policy_lease *lease,
              const struct device_set *held)
{
    if (policy->demand.shortest == 0)
        return;

    uint64_t start = request_earliest_start(policy, &lease->request);
    FOR_EACH_DEVICE(slot, held) {
        uint64_t handover = handover_time(policy, slot);
        uint64_t overhead = time_after(2 * handover, policy->settings.kill_grace);

        if (start - policy->now <= overhead || loan_would_harm(policy, &policy->devices[slot]))
            continue;
        device_set_add(&gaps->devices, slot);
        gaps->ends_by[slot] = start - policy->settings.kill_grace - handover;
        if (start - policy->now - overhead > gaps->longest)
            gaps->longest = start - policy->now - overhead;
    }
}

bool gaps_may_be_filled(const struct policy *policy, const struct gaps *gaps)
{
    return !device_set_empty(&gaps->devices) && policy->demand.shortest <= gaps->longest;
}

static struct tried_gaps summarise(const struct policy *policy, const struct gaps *gaps)
{
    if (device_set_empty(&gaps->devices))
        return (struct tried_gaps){0};
    return (struct tried_gaps){gaps->devices, policy->devices[device_set_next(&gaps->devices, 0)].held_for->id,
                               policy->now + gaps->longest};
}

void gaps_note_tried(struct policy *policy, const struct gaps *gaps)
{
    policy->tried_gaps = summarise(policy, gaps);
}

bool gaps_were_tried(const struct policy *policy, const struct gaps *gaps)
{
    struct tried_gaps these = summarise(policy, gaps);

    return memcmp(&these, &policy->tried_gaps, sizeof(these)) == 0;
}

/* At MaxGPUs=, the owner's earlier request would lose the devices that are held for it. */
static bool crowds_out_own_request(const struct policy *policy, const struct request *request)
{
    FOR_EACH_DEVICE(slot, &policy->held) {
        const struct request *earlier = &policy->devices[slot].held_for->request;
        if (earlier->owner != request->owner)
            continue;

        struct request both = *earlier;
        both.count = request_size(earlier) + request_size(request);
        both.named = (struct device_set){0};
        if (!tenant_may_have_more(policy, &both, NULL))
            return true;
    }
    return false;
}

struct device_set gaps_open_to(const struct policy *policy, const struct gaps *gaps, const struct request *request)
{
    struct device_set open = {0};

    if (request->duration > gaps->longest || !request_may_backfill(request) || crowds_out_own_request(policy, request))
        return open;
    FOR_EACH_DEVICE(slot, &gaps->devices)
        if (policy->now + handover_time(policy, slot) + request->duration <= gaps->ends_by[slot] &&
            !(request->power_level && policy->devices[slot].facts.partitioned)) /* the lock is the whole GPU's */
            device_set_add(&open, slot);
    return open;
}

struct backfill gaps_terms(const struct policy *policy, const struct gaps *gaps, const struct device_set *devices)
{
    struct device_set borrowed = device_set_both(devices, &gaps->devices);
    struct backfill terms = {0};

    FOR_EACH_DEVICE(slot, &borrowed)
        if (!terms.ends_by || gaps->ends_by[slot] < terms.ends_by)
            terms = (struct backfill){gaps->ends_by[slot], policy->devices[slot].held_for->id};
    return terms;
}
