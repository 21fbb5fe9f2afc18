#include "daemon/policy/model/deadline.h"

#include "daemon/policy/model/booking.h"
#include "daemon/policy/model/reservation.h"

uint64_t lease_warning_time(const struct policy *policy, const struct policy_lease *lease)
{
    uint64_t half = (lease->expires_at - lease->since) / 2;

    if (lease->expires_at == NEVER || lease->expiry_warned)
        return NEVER;
    return lease->expires_at - (policy->settings.warn_before < half ? policy->settings.warn_before : half);
}

/* `time` is 0 for none. */
static uint64_t sooner(uint64_t deadline, uint64_t time)
{
    return time && time < deadline ? time : deadline;
}

uint64_t lease_deadline(const struct policy *policy, const struct policy_lease *lease)
{
    if (booking_is_pending(lease))
        return lease->booking.due_at;
    if (lease->state != LEASE_ACTIVE)
        return lease->state == LEASE_WAITING ? sooner(lease->request.give_up_at, lease->client_check.due_at) : NEVER;
    uint64_t expiry =
        lease_warning_time(policy, lease) < lease->expires_at ? lease_warning_time(policy, lease) : lease->expires_at;
    if (!lease->booking.lapsing)
        expiry = sooner(expiry, booking_lapses_at(policy, lease));
    uint64_t reclaim = reservation_deadline(policy, lease);
    return sooner(expiry < reclaim ? expiry : reclaim, lease->tell_wanted_at);
}

uint64_t slices_deadline(const struct policy_device *device)
{
    const struct slices *slices = &device->slices;

    if (!device->lease || slices->rule == SLICING_OFF || (slices->phase == SLICE_RUNNING && !slices->contended))
        return NEVER;
    return slices->deadline;
}

uint64_t device_deadline(const struct policy_device *device)
{
    return device->holders == HOLDERS_TENANT && !device->overdue ? device->holder_deadline : slices_deadline(device);
}
