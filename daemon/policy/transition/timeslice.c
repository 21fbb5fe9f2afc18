#include "daemon/policy/transition/timeslice.h"

#include "daemon/policy/model/deadline.h"
#include "daemon/policy/policy.h"
#include "daemon/policy/queues/action_queue.h"

#include <assert.h>
#include <stddef.h>

#define NOBODY UINT64_MAX

enum {
    CHARGE_PER_MS = 1 << 20,
    ISOLATION_HALT_MS = 250, /* under enforce_isolation, KFD's queues stay off for so long after the cleaner */
};

// NOLINTBEGIN(bugprone-macro-parentheses): `each` is a name being declared
#define FOR_EACH_SLICED(each, policy, device)                                                            \
    for (struct policy_lease *each = next_sliced(policy, device, TAILQ_FIRST(&(policy)->granted)); each; \
         each = next_sliced(policy, device, TAILQ_NEXT(each, link)))
// NOLINTEND(bugprone-macro-parentheses)

static struct policy_lease *next_sliced(const struct policy *policy, const struct policy_device *device,
                                        struct policy_lease *from)
{
    while (from && !(from->timeslice.sliced && device_set_has(&from->devices, device_slot(policy, device))))
        from = TAILQ_NEXT(from, link);
    return from;
}

static struct policy_device *device_of(struct policy *policy, const struct policy_lease *lease)
{
    return &policy->devices[device_set_next(&lease->devices, 0)];
}

static bool is_owners(const struct policy_device *device, const struct policy_lease *lease)
{
    return lease->request.tenant.id == device->slices.owner;
}

static uint64_t user_of(const struct policy_lease *lease)
{
    return tenant_user(&lease->request.tenant);
}

static bool wants_time(const struct policy_device *device, const struct policy_lease *lease)
{
    return lease->state == LEASE_ACTIVE && (device->slices.rule == SLICING_SOLID || lease->timeslice.busy);
}

static uint64_t charge_for(const struct policy_lease *lease, uint64_t length)
{
    assert(lease->request.weight > 0);
    return length * CHARGE_PER_MS / lease->request.weight;
}

/* All of a user's leases on the device carry the same charge, so more leases buy no more time. */
static void raise_charge(const struct policy *policy, const struct policy_device *device, uint64_t user,
                         uint64_t charge)
{
    FOR_EACH_SLICED(lease, policy, device)
        if (user_of(lease) == user && lease->timeslice.charge < charge)
            lease->timeslice.charge = charge;
}

/* In a tie the slice's owner yields to another user, and one user's tenants take turns. */
static bool wins_tie(const struct policy_device *device, const struct policy_lease *lease,
                     const struct policy_lease *other)
{
    return user_of(lease) == user_of(other) ? lease->timeslice.ran_at < other->timeslice.ran_at
                                            : is_owners(device, other);
}

/* NULL when nobody wants time. */
static const struct policy_lease *least_charged(const struct policy *policy, const struct policy_device *device)
{
    const struct policy_lease *least = NULL;

    FOR_EACH_SLICED(lease, policy, device)
        if (wants_time(device, lease) &&
            (!least || lease->timeslice.charge < least->timeslice.charge ||
             (lease->timeslice.charge == least->timeslice.charge && wins_tie(device, lease, least))))
            least = lease;
    return least;
}

/* The time that the owner takes to stop is its own too. Time that nobody else wanted is free. */
static void charge_owner(const struct policy *policy, struct policy_device *device)
{
    struct slices *slices = &device->slices;
    const struct policy_lease *least;

    if ((slices->phase != SLICE_RUNNING && slices->phase != SLICE_STOPPING) || policy->now <= slices->charged_until)
        return;
    FOR_EACH_SLICED(lease, policy, device)
        if (is_owners(device, lease) && slices->contended) {
            raise_charge(policy, device, user_of(lease),
                         lease->timeslice.charge + charge_for(lease, policy->now - slices->charged_until));
            break;
        }
    slices->charged_until = policy->now;
    least = least_charged(policy, device);
    if (least && least->timeslice.charge > slices->floor)
        slices->floor = least->timeslice.charge;
}

static void enter(struct policy *policy, struct policy_device *device, enum slice_phase phase, uint64_t deadline)
{
    device->slices.phase = phase;
    device->slices.deadline = deadline;
    device_due(policy, device, DEVICE_SAVE);
}

static bool owner_must_yield(struct policy *policy, struct policy_device *device)
{
    const struct policy_lease *least = least_charged(policy, device);
    bool present = false;
    bool wants = false;

    FOR_EACH_SLICED(lease, policy, device) {
        present |= is_owners(device, lease) && lease->state == LEASE_ACTIVE;
        wants |= is_owners(device, lease) && wants_time(device, lease);
    }
    if (!present || (least && !wants))
        return true;
    if (!least || policy->now < device->slices.deadline)
        return false;
    if (is_owners(device, least))
        enter(policy, device, SLICE_RUNNING, time_after(policy->now, policy->settings.slice_length));
    return !is_owners(device, least);
}

static bool all_have_stopped(const struct policy *policy, const struct policy_device *device)
{
    FOR_EACH_SLICED(lease, policy, device)
        if (lease->timeslice.may_be_running)
            return false;
    return true;
}

/* With nobody busy the last owner goes on, because that costs no clean. */
static const struct policy_lease *next_to_run(const struct policy *policy, const struct policy_device *device)
{
    const struct policy_lease *least = least_charged(policy, device);

    FOR_EACH_SLICED(lease, policy, device)
        if (!least && is_owners(device, lease) && lease->state == LEASE_ACTIVE)
            return lease;
    return least;
}

static void start_next(struct policy *policy, struct policy_device *device)
{
    struct slices *slices = &device->slices;
    const struct policy_lease *next = next_to_run(policy, device);

    assert(slices->phase == SLICE_VACANT);
    if (next && slices->dirty && !is_owners(device, next)) {
        enter(policy, device, SLICE_CLEANING, NEVER);
        device_due(policy, device, DEVICE_CLEAN_SLICE);
    } else if (next) {
        slices->owner = next->request.tenant.id;
        slices->dirty = true;
        if (slices->charged_until < policy->now)
            slices->charged_until = policy->now;
        enter(policy, device, SLICE_RUNNING, time_after(slices->charged_until, policy->settings.slice_length));
    }
}

static void send_commands(struct policy *policy, struct policy_device *device)
{
    bool contended = false;

    FOR_EACH_SLICED(lease, policy, device) {
        bool may_run = device->slices.phase == SLICE_RUNNING && is_owners(device, lease);
        if (may_run)
            lease->timeslice.ran_at = policy->now;
        contended |= !is_owners(device, lease) && wants_time(device, lease);
        if (lease->state != LEASE_ACTIVE || lease->timeslice.may_run == may_run)
            continue;
        lease->timeslice.may_run = may_run;
        lease->timeslice.may_be_running |= may_run;
        lease_due(policy, lease, LEASE_TIMESLICE);
    }
    if (contended != device->slices.contended)
        device_due(policy, device, DEVICE_SAVE);
    device->slices.contended = contended;
}

void slices_advance(struct policy *policy, struct policy_device *device)
{
    struct slices *slices = &device->slices;

    if (!device->lease || slices->rule == SLICING_OFF || !policy->running)
        return;
    charge_owner(policy, device);
    if (slices->phase == SLICE_RUNNING && owner_must_yield(policy, device))
        enter(policy, device, SLICE_STOPPING, time_after(policy->now, policy->settings.slice_grace));
    if (slices->phase == SLICE_STOPPING && all_have_stopped(policy, device))
        enter(policy, device, SLICE_VACANT, NEVER);
    if (slices->phase == SLICE_VACANT)
        start_next(policy, device);
    send_commands(policy, device);
}

/* A new daemon does not know who runs, or ran last: it stops everybody, and cleans. */
void slices_begin(struct policy *policy, struct policy_device *device)
{
    device->slices = (struct slices){.rule = device->slices.rule,
                                     .phase = SLICE_STOPPING,
                                     .deadline = time_after(policy->now, policy->settings.slice_grace),
                                     .owner = device->tenants_mixed ? NOBODY : device->lease->request.tenant.id,
                                     .dirty = true};
}

/* A newcomer starts as if it had just had a slice, so that leasing anew jumps no queue. */
void slices_lease_began(struct policy *policy, struct policy_lease *lease)
{
    struct policy_device *device = device_of(policy, lease);

    charge_owner(policy, device);
    lease->timeslice.charge =
        device->slices.floor + (device->tenants_mixed ? charge_for(lease, policy->settings.slice_length) : 0);
    for (const struct debt *debt = device->slices.debts; debt < device->slices.debts + SHARING_TENANTS_MAX; debt++)
        if (debt->user == user_of(lease) && debt->charge > lease->timeslice.charge)
            lease->timeslice.charge = debt->charge;
    FOR_EACH_SLICED(other, policy, device)
        if (other != lease && other->was_active && user_of(other) == user_of(lease))
            lease->timeslice.charge = other->timeslice.charge;
}

/* The user's charge is remembered, so that leasing anew does not cancel an overrun. */
void slices_lease_ends(struct policy *policy, const struct policy_lease *lease)
{
    struct policy_device *device = device_of(policy, lease);
    struct debt *slot = device->slices.debts;

    charge_owner(policy, device);
    for (struct debt *debt = slot; debt < device->slices.debts + SHARING_TENANTS_MAX; debt++)
        if (debt->user == user_of(lease) || (slot->user != user_of(lease) && debt->charge < slot->charge))
            slot = debt;
    if (slot->charge < lease->timeslice.charge)
        *slot = (struct debt){user_of(lease), lease->timeslice.charge};
}

void policy_timeslice_reported(struct policy *policy, struct policy_lease *lease, bool obeyed, bool busy)
{
    struct policy_device *device = device_of(policy, lease);

    if (lease->state != LEASE_ACTIVE)
        return;
    charge_owner(policy, device);
    /* Idle time is not saved up. */
    if (busy && !lease->timeslice.busy && device->slices.rule == SLICING_LIQUID)
        raise_charge(policy, device, user_of(lease), device->slices.floor);
    lease->timeslice.busy = busy;
    if (obeyed && !lease->timeslice.may_run)
        lease->timeslice.may_be_running = false;
    slices_advance(policy, device);
}

void policy_slice_cleaned(struct policy *policy, struct policy_device *device)
{
    bool halts = device->isolated && device->facts.cleaning == CLEANING_FIRMWARE;

    device->slices.dirty = false;
    device->slices.charged_until = policy->now + (halts ? ISOLATION_HALT_MS : 0);
    enter(policy, device, SLICE_VACANT, NEVER);
    slices_advance(policy, device);
}

void slices_timer(struct policy *policy, struct policy_device *device)
{
    if (device->slices.phase == SLICE_STOPPING && policy->now >= slices_deadline(device)) {
        device->slices.deadline = NEVER;
        FOR_EACH_SLICED(lease, policy, device)
            if (lease->timeslice.may_be_running)
                policy_end(policy, lease, END_REVOKED, "its queues did not stop at the end of its time slice");
    }
    slices_advance(policy, device);
}
