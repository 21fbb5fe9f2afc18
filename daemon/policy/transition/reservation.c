/* What is special to a lease for all of a tenant's processes: jobs run inside it, and it can stand idle. */
#include "daemon/policy/internal.h"

#include <stddef.h>

struct device_set tenant_reserved_devices(const struct policy *policy, uint64_t tenant_id)
{
    struct device_set reserved = {0};
    const struct policy_lease *outer;

    TAILQ_FOREACH(outer, &policy->granted, link)
        if (outer->state == LEASE_ACTIVE && lease_is_user_wide(outer) && outer->request.tenant.id == tenant_id)
            reserved = device_set_either(&reserved, &outer->devices);
    return reserved;
}

/* A tenant's jobs spread over the reserved devices, and share them once there are more jobs than devices. */
static bool pick_inside(const struct policy *policy, const struct request *request, const struct device_set *reserved,
                        unsigned most_leases, struct device_set *picked)
{
    struct device_set suitable = *reserved;

    FOR_EACH_DEVICE(slot, reserved)
        if (policy->devices[slot].lease_count > most_leases ||
            !device_has_vram(&policy->devices[slot], request->min_vram_bytes) ||
            !device_suits_memory(policy, request, slot, NULL))
            device_set_remove(&suitable, slot);
    return request_pick(policy, request, &suitable, picked);
}

static enum nesting refuse_overlap(const struct policy *policy, const struct request *request,
                                   const struct device_set *reserved, struct refusal *refusal)
{
    char text[REASON_SIZE / 2];

    devices_describe(policy, reserved, text, sizeof(text));
    refuse(refusal, REFUSED_BUSY,
           "%s has reserved %s, and this request would wait for that: ask for GPUs that are all in the reservation or "
           "all outside it, or `gpuvalet release` first",
           request->tenant.name, text);
    return NESTING_REFUSED;
}

enum nesting reservation_nest(const struct policy *policy, struct policy_lease *lease, struct device_set *devices,
                              struct refusal *refusal)
{
    const struct request *request = &lease->request;
    struct device_set reserved = tenant_reserved_devices(policy, request->tenant.id);

    if (device_set_empty(&reserved) || request_kind(request)->configured)
        return NESTING_NONE;
    if (!lease_is_user_wide(lease) && pick_inside(policy, request, &reserved, UINT32_MAX, devices)) {
        for (unsigned most_leases = 1; !pick_inside(policy, request, &reserved, most_leases, devices);)
            most_leases++;
        if (request->power_level && !power_available(policy, request, devices, refusal))
            return NESTING_REFUSED;
        lease->outer_id = policy->devices[device_set_next(devices, 0)].lease->id;
        return NESTING_FITS;
    }
    if (!request_depends_on(policy, request, &reserved))
        return NESTING_NONE;
    return refuse_overlap(policy, request, &reserved, refusal);
}

static bool has_inner_lease(const struct policy *policy, const struct policy_lease *lease)
{
    FOR_EACH_DEVICE(slot, &lease->devices)
        if (policy->devices[slot].lease_count > 1)
            return true;
    return false;
}

void reservation_inner_changed(struct policy *policy, const struct policy_lease *inner)
{
    if (!inner->outer_id)
        return;
    FOR_EACH_DEVICE(slot, &inner->devices) {
        struct policy_lease *outer = policy->devices[slot].lease;
        if (outer && has_inner_lease(policy, outer))
            policy_usage(policy, outer, true);
        else if (outer)
            lease_due(policy, outer, LEASE_CHECK_USAGE);
    }
}

static uint64_t reclaimable_at(const struct policy *policy, const struct policy_lease *lease)
{
    return request_kind(&lease->request)->configured ? NEVER
                                                     : time_after(lease->idle_since, policy->settings.reclaim_idle);
}

void policy_usage(struct policy *policy, struct policy_lease *lease, bool in_use)
{
    if (lease->state != LEASE_ACTIVE || !lease_is_user_wide(lease))
        return;
    if (in_use || has_inner_lease(policy, lease)) {
        if (lease->idle_since != NEVER)
            lease_due(policy, lease, LEASE_SAVE);
        lease->idle_since = lease->reclaim_at = NEVER;
    } else if (lease->closing) {
        policy_end(policy, lease, END_LOGGED_OUT, "its user logged out");
    } else if (lease->idle_since == NEVER) {
        lease->idle_since = policy->now;
        lease_due(policy, lease, LEASE_SAVE);
    } else if (policy->now >= lease->reclaim_at) {
        lease->reclaim_at = NEVER;
        lease_due(policy, lease, LEASE_SAVE);
        if (waitlist_wants(policy, lease) && policy->now >= reclaimable_at(policy, lease))
            policy_end(policy, lease, END_RECLAIMED, "it stood idle while another user waited");
    }
}

void policy_logged_in(struct policy *policy, struct policy_lease *lease, bool logged_in)
{
    if (!logged_in && lease->state < LEASE_ACTIVE) {
        policy_end(policy, lease, END_LOGGED_OUT, "its user logged out");
        return;
    }
    lease->closing = !logged_in;
    lease_due(policy, lease, LEASE_SAVE);
    if (lease->closing)
        lease_due(policy, lease, LEASE_CHECK_USAGE);
}

/* Somebody new waits, so the timers of idle reservations may need arming. */
void reservations_reconsider(struct policy *policy)
{
    struct policy_lease *lease;

    if (policy->settings.reclaim_idle == NEVER)
        return;
    TAILQ_FOREACH(lease, &policy->granted, link)
        if (lease->idle_since != NEVER)
            lease_due(policy, lease, LEASE_SAVE);
}

uint64_t reservation_deadline(const struct policy *policy, const struct policy_lease *lease)
{
    if (lease->reclaim_at != NEVER) /* once it is past, the look that is under way decides */
        return lease->reclaim_at > policy->now ? lease->reclaim_at : NEVER;
    if (reclaimable_at(policy, lease) == NEVER || !waitlist_wants(policy, lease))
        return NEVER;
    return reclaimable_at(policy, lease);
}

void reservation_timer(struct policy *policy, struct policy_lease *lease)
{
    const struct policy_settings *settings = &policy->settings;

    if (lease->reclaim_at == NEVER && policy->now >= reservation_deadline(policy, lease)) {
        uint64_t notice =
            settings->warn_before < settings->reclaim_idle ? settings->warn_before : settings->reclaim_idle;
        lease->reclaim_at = time_after(policy->now, notice);
        lease_due(policy, lease, LEASE_WARN_IDLE);
    }
    if (policy->now >= lease->reclaim_at)
        lease_due(policy, lease, LEASE_CHECK_USAGE);
}
