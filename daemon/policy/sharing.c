/* Several leases on one unit at once: who may join whom. */
#include "daemon/policy/internal.h"

#include <stddef.h>

#define ONLY_BROKERED "different users share only through brokered leases"

bool lease_shares(const struct lease *lease, unsigned slot)
{
    return lease->request.shared && !lease->outer_id && unit_set_has(&lease->units, slot);
}

bool unit_is_shared(const struct unit *unit)
{
    return unit->lease && unit->lease->request.shared;
}

bool unit_needs_kernel_isolation(const struct unit *unit)
{
    return unit->lease_count > 0 && unit->tenants_mixed && unit->slices.rule == SLICING_OFF;
}

bool unit_has_had_strangers(const struct unit *unit)
{
    return unit->tenants_mixed && unit->residue == RESIDUE_UNKNOWN; /* see lease_open */
}

/* NULL when something cleans between different tenants' work on it. */
static const char *why_tenants_cannot_mix(const struct policy *policy, const struct unit *unit)
{
    if (!unit_is_fenced(policy, unit))
        return "it is not fenced";
    if (unit->used_natively)
        return unit->tenants_mixed ? "anybody may have opened it while the daemon was down" : ONLY_BROKERED;
    if (unit->facts.clean == CLEAN_OFF || !unit_has_cleaner(unit))
        return "it is not cleaned";
    if (unit->doubted && unit->facts.cleaning == CLEANING_FIRMWARE)
        return "a canary has survived its cleaner";
    if (unit->slices.rule != SLICING_OFF)
        return NULL;
    if (!unit->facts.has_isolation || unit->facts.cleaning != CLEANING_FIRMWARE)
        return "its kernel does not clean between users, and it has no TimeSlicing=";
    return NULL;
}

static bool user_is_on(const struct policy *policy, unsigned slot, const struct tenant *tenant,
                       const struct lease *before)
{
    for (const struct lease *lease = TAILQ_FIRST(&policy->granted); lease != before; lease = TAILQ_NEXT(lease, link))
        if (lease_shares(lease, slot) && lease->state < LEASE_ENDING &&
            tenant_user(&lease->request.tenant) == tenant_user(tenant))
            return true;
    return false;
}

static unsigned users_on(const struct policy *policy, unsigned slot)
{
    const struct lease *lease;
    unsigned count = 0;

    TAILQ_FOREACH(lease, &policy->granted, link)
        count += lease_shares(lease, slot) && lease->state < LEASE_ENDING &&
                 !user_is_on(policy, slot, &lease->request.tenant, lease);
    return count;
}

bool sharing_has_enough(const struct policy *policy, const struct request *request, unsigned slot)
{
    const struct lease *lease;
    unsigned count = 0;

    if (!request->shared || request->kind != LEASE_BROKERED)
        return false;
    TAILQ_FOREACH(lease, &policy->granted, link)
        count += lease_shares(lease, slot) && lease->request.kind == LEASE_BROKERED &&
                 lease->request.party == request->party;
    return count >= SHARING_WORKERS_MAX;
}

const char *sharing_obstacle(const struct policy *policy, const struct request *request, unsigned slot)
{
    const struct unit *unit = &policy->units[slot];

    if (!unit_is_shared(unit))
        return "that lease is not shared";
    if (sharing_has_enough(policy, request, slot))
        return "this user has as many brokered leases as one may have on a GPU";
    if (!unit->tenants_mixed && unit->lease->request.tenant.id == request->tenant.id)
        return NULL;
    if (request->kind != LEASE_BROKERED)
        return ONLY_BROKERED;
    if (why_tenants_cannot_mix(policy, unit))
        return why_tenants_cannot_mix(policy, unit);
    if (unit->slices.rule == SLICING_OFF && unit_isolation_rule(unit) == ISOLATION_OFF)
        return "its isolation is off";
    /* The first lease's admission runs that canary. */
    if (unit->slices.rule == SLICING_OFF && unit->departing && unit->facts.switch_unproven)
        return "no canary has shown that its kernel cleans between users";
    if (!user_is_on(policy, slot, &request->tenant, NULL) && users_on(policy, slot) >= SHARING_TENANTS_MAX)
        return "it has as many users as can share one GPU";
    return NULL;
}

struct unit_set sharing_joinable(const struct policy *policy, const struct request *request,
                                 const struct unit_set *among)
{
    struct unit_set joinable = {0};

    if (request->shared)
        FOR_EACH_UNIT(slot, among)
            if (!policy->units[slot].held && !sharing_obstacle(policy, request, slot))
                unit_set_add(&joinable, slot);
    return joinable;
}

/* Its tenant's own units first, which leaves the free ones to others; then free ones; then the least crowded. */
bool sharing_pick(const struct policy *policy, const struct request *request, const struct unit_set *joinable,
                  const struct unit_set *free, struct unit_set *picked)
{
    struct unit_set usable = {0};
    struct unit_set others = {0};

    FOR_EACH_UNIT(slot, joinable)
        if (policy->units[slot].departing && !policy->units[slot].isolating) /* its first lease has been let in */
            unit_set_add(user_is_on(policy, slot, &request->tenant, NULL) ? &usable : &others, slot);
    if (request_pick(policy, request, &usable, picked))
        return true;
    if (!free)
        return false;
    usable = unit_set_either(&usable, free);
    for (unsigned most_leases = 1; !request_pick(policy, request, &usable, picked); most_leases++) {
        if (unit_set_covers(&usable, &others))
            return false;
        FOR_EACH_UNIT(slot, &others)
            if (policy->units[slot].lease_count <= most_leases)
                unit_set_add(&usable, slot);
    }
    return true;
}

/* What a lease leaves on a unit stays until the hand-over, so these marks outlast it. */
void unit_take_lease(struct policy *policy, struct unit *unit, struct lease *lease)
{
    bool joins = unit_is_shared(unit) && lease->request.shared;

    if (!joins) {
        unit_enter(policy, unit, STEP_LEASED, "");
        unit->lease = lease;
    }
    if (!lease->request.shared)
        unit_set_add(&policy->held_alone, unit_slot(policy, unit));
    if (!joins && policy->running) {
        unit->used_natively = unit->tenants_mixed = false;
        unit->slices.rule = lease->request.shared ? unit->facts.slicing : SLICING_OFF;
    }
    unit->used_natively |= lease->request.kind != LEASE_BROKERED || !unit_is_fenced(policy, unit);
    unit->tenants_mixed |= unit->lease->request.tenant.id != lease->request.tenant.id;
    if (!joins)
        slices_begin(policy, unit);
    lease->pace.paced = unit->slices.rule != SLICING_OFF && lease->request.kind == LEASE_BROKERED;
    lease->pace.may_run = lease->pace.may_be_running = lease->pace.paced && lease->was_active;
    unit_due(policy, unit, UNIT_SAVE);
}

void unit_lose_lease(struct policy *policy, struct unit *unit, const struct lease *lease)
{
    struct lease *other;

    if (unit->lease != lease)
        return;
    TAILQ_FOREACH(other, &policy->granted, link)
        if (other != lease && other->state < LEASE_ENDING && lease_shares(other, unit_slot(policy, unit))) {
            unit->lease = other;
            isolation_settle(policy, unit);
            return;
        }
    unit_enter(policy, unit, STEP_EVICTING, "");
}

void unit_end_leases(struct policy *policy, struct unit *unit, enum end_cause cause, const char *reason)
{
    while (unit->lease)
        policy_end(policy, unit->lease, cause, reason);
}

void sharing_stop(struct policy *policy, struct unit *unit, const char *cause)
{
    char reason[REASON_SIZE] = "";

    words_append(reason, sizeof(reason), "GPU %s can no longer keep its users apart: %s", unit->facts.id, cause);
    unit_end_leases(policy, unit, END_GPU_LOST, reason);
}

void sharing_review(struct policy *policy, struct unit *unit)
{
    if (unit->lease && unit->tenants_mixed && why_tenants_cannot_mix(policy, unit))
        sharing_stop(policy, unit, why_tenants_cannot_mix(policy, unit));
}
