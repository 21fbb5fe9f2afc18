#include "daemon/engine/lease/health.h"

#include "daemon/engine/core/leases.h"
#include "daemon/report/audit.h"

#include <inttypes.h>
#include <string.h>

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

static void describe_faults(const struct health_faults *faults, const struct memory_health *counts, uint32_t max_pages,
                            char text[REASON_SIZE / 2])
{
    char found[REASON_SIZE / 2] = "";

    if (faults->new_errors)
        TEXT_APPEND(found, "%" PRIu64 " new uncorrectable memory error%s", faults->new_errors,
                    plural(faults->new_errors));
    if (faults->new_pages)
        TEXT_APPEND(found, "%s%" PRIu64 " newly retired page%s, the trace of an uncorrectable memory error",
                    found[0] ? " and " : "", faults->new_pages, plural(faults->new_pages));
    if (faults->too_many_pages)
        TEXT_APPEND(found, "%s%" PRIu64 " retired page%s, more than MaxRetiredPages=%" PRIu32, found[0] ? " and " : "",
                    counts->retired_pages, plural(counts->retired_pages), max_pages);
    if (faults->unreadable)
        TEXT_APPEND(found, "%smemory counts that cannot be read (%s)", found[0] ? " and " : "", counts->failure);
    text_format(text, REASON_SIZE / 2, "%s", found);
}

static void tell_tenant(struct lease *lease, const struct device_set *devices, const char *found, bool data_at_risk)
{
    bool goes_on = lease->model.state < LEASE_ENDING;
    char gpus[REASON_SIZE / 4];
    char text[2 * REASON_SIZE];

    devices_describe(lease->engine->policy, devices, gpus, sizeof(gpus));
    TEXT_FORMAT(text, "%s is drained for %s%s; %s", gpus, found, data_at_risk ? ", so check your results" : "",
                goes_on ? "this lease goes on, but no new one begins there until an admin resumes it"
                        : "your lease there has just ended");
    lease_warn(lease, "health", "%s", text);
    /* A command that has exited takes no notice. */
    if (LIST_EMPTY(&lease->followers) && !lease_is_user_wide(&lease->model) && lease_has_person(lease))
        write_to_terminals(lease->engine, lease->who.uid, "", text);
    else
        lease->engine->flush_lease(lease);
}

/* All partitions share the memory controllers, and the counts do not say whose memory it was. */
static void drain(struct engine *engine, unsigned gpu_slot, const struct health_faults *faults)
{
    struct state *state = engine->state;
    struct device_set devices = devices_of_gpu(engine->policy, gpu_slot * PARTITIONS_PER_GPU);
    struct policy_lease *lease;
    char found[REASON_SIZE / 2];
    char reason[REASON_SIZE];

    describe_faults(faults, &state->gpus[gpu_slot].health.counts, state->config.max_retired_pages, found);
    TEXT_FORMAT(reason, "drained for %s", found);
    FOR_EACH_DEVICE(slot, &devices) {
        policy_drain(engine->policy, &engine->policy->devices[slot], true, reason);
        audit_drain(engine->reporter, state->devices[slot], found);
    }
    TAILQ_FOREACH(lease, &engine->policy->granted, link) {
        struct device_set hit = device_set_both(&devices, &lease->devices);

        /* One that is still being admitted goes back to the waitlist, unless its admission is over. */
        if (!device_set_empty(&hit) && (lease->was_active || lease_of(lease)->work.passed_health))
            tell_tenant(lease_of(lease), &hit, found, faults->new_errors || faults->new_pages);
    }
}

/* Counts only grow, so of two readings that overlap in time, the one with less is the older. */
static bool is_out_of_date(const struct gpu_health *health, const struct memory_health *counts, uint64_t sequence)
{
    const struct memory_health *last = &health->counts;

    return sequence < health->sequence && last->load &&
           (counts->load != last->load || counts->retired_pages < last->retired_pages ||
            memory_health_uncorrected(counts) < memory_health_uncorrected(last));
}

void health_take(struct engine *engine, unsigned gpu_slot, const struct memory_health *counts, uint64_t sequence,
                 bool for_grant)
{
    struct state *state = engine->state;
    struct gpu_health *health = &state->gpus[gpu_slot].health;
    const struct health_reading reading = {.load = counts->load,
                                           .has_errors = counts->errors == COUNT_KNOWN,
                                           .has_pages = counts->pages == COUNT_KNOWN,
                                           .errors = memory_health_uncorrected(counts),
                                           .pages = counts->retired_pages,
                                           .unreadable = memory_health_is_unreadable(counts),
                                           .for_grant = for_grant};
    struct health_faults faults;

    if (!counts->read || !gpu_has_memory_health(state->gpus[gpu_slot].probed) ||
        is_out_of_date(health, counts, sequence))
        return;

    bool is_news = !health->judged || !memory_health_is_same(counts, &health->counts);
    state->changed |= is_news || counts->correctable != health->counts.correctable;
    health->counts = *counts;
    health->sequence = loop_next_sequence(engine->loop);
    health->judged = true;
    if (health_judge(&health->record, &reading, state->config.max_retired_pages, &faults)) {
        drain(engine, gpu_slot, &faults);
        is_news = true;
    }
    engine->due.drains |= is_news;
}

struct device_set health_devices_to_read(const struct engine *engine, const struct device_set *devices)
{
    struct device_set firsts = {0};
    uint64_t gpus = 0;

    FOR_EACH_DEVICE(slot, devices) {
        if (gpus >> gpu_slot_of(slot) & 1 || !device_is_online(&engine->policy->devices[slot]) ||
            !gpu_has_memory_health(engine->state->gpus[gpu_slot_of(slot)].probed))
            continue;
        gpus |= UINT64_C(1) << gpu_slot_of(slot);
        device_set_add(&firsts, slot);
    }
    return firsts;
}
