/* Units that come, go and change under the policy. */
#include "daemon/policy/internal.h"

#include <stddef.h>

static void end_leases_on(struct policy *policy, unsigned slot, const char *cause)
{
    char reason[REASON_SIZE] = "";
    struct lease *lease;

    words_append(reason, sizeof(reason), "GPU %s went away: %s", policy->units[slot].facts.id, cause);
    TAILQ_FOREACH(lease, &policy->granted, link)
        if (unit_set_has(&lease->units, slot))
            policy_end(policy, lease, END_GPU_LOST, reason);
}

static void update_unit(struct policy *policy, unsigned slot, const struct unit_facts *facts)
{
    struct unit *unit = &policy->units[slot];
    bool was_usable = unit->facts.usable;
    bool rules_changed = unit->facts.mode != facts->mode || unit->facts.clean != facts->clean ||
                         unit->facts.cleaning != facts->cleaning || unit->facts.verify != facts->verify ||
                         unit->facts.kfd_locked != facts->kfd_locked;

    /* Anyone may have used it unseen: under another driver, or with no fence. */
    if (!facts->usable || (policy->running && was_usable && !unit_is_fenced(policy, unit)))
        unit->residue = unit->vram = RESIDUE_UNKNOWN;
    unit->facts = *facts;
    unit->used_natively |= !unit_is_fenced(policy, unit);
    unit_review_scrub(unit);
    unit->isolation_due = true;
    unit_due(policy, unit, UNIT_SAVE);
    if (!policy->running)
        return;
    if (was_usable && !facts->usable)
        end_leases_on(policy, slot, facts->unusable_reason);
    sharing_review(policy, unit);
    if (unit->lease_count == 0 && (was_usable != facts->usable || (rules_changed && unit->step != STEP_FAILED)))
        unit_start_handover(policy, unit);
    isolation_settle(policy, unit);
}

static struct unit_set pool_of(const struct unit_listing *listings, size_t count)
{
    struct unit_set managed = {0};
    struct unit_set open = {0};

    for (size_t i = 0; i < count; i++)
        if (listings[i].facts.usable && listings[i].facts.mode != MODE_IGNORE)
            unit_set_add(listings[i].facts.mode == MODE_MANAGED ? &managed : &open, listings[i].slot);
    return unit_set_empty(&managed) ? open : managed;
}

void policy_set_units(struct policy *policy, const struct unit_listing *listings, size_t count)
{
    struct unit_set missing = policy->listed;

    policy->listed = (struct unit_set){0};
    policy->pool = pool_of(listings, count);
    policy->unit_count = (unsigned)count;
    for (size_t i = 0; i < count; i++) {
        policy->order[i] = listings[i].slot;
        unit_set_add(&policy->listed, listings[i].slot);
        unit_set_remove(&missing, listings[i].slot);
    }
    FOR_EACH_UNIT(slot, &missing) {
        struct unit_facts facts = policy->units[slot].facts;
        facts.usable = false;
        words_set(facts.unusable_reason, sizeof(facts.unusable_reason), "the kernel no longer lists it");
        update_unit(policy, slot, &facts);
    }
    for (size_t i = 0; i < count; i++)
        update_unit(policy, listings[i].slot, &listings[i].facts);
    policy->review_due = true;
}

void policy_resumed(struct policy *policy)
{
    policy->running = true;
    FOR_EACH_UNIT(slot, &policy->listed) {
        struct unit *unit = &policy->units[slot];
        sharing_review(policy, unit);
        slices_advance(policy, unit);
        if (unit->lease_count == 0 && unit->step != STEP_FAILED)
            unit_start_handover(policy, unit);
        else if (!unit->lease && unit->step != STEP_FAILED) /* only inner leases are left, and they are ending */
            unit_enter(policy, unit, STEP_EVICTING, "");
        isolation_settle(policy, unit);
    }
}
