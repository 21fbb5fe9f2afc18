/* Questions about bookings. A booking is a reservation for a later time. Until it is admitted it is "pending": its
 * state is LEASE_WAITING, it is on the policy's list of bookings and on no waitlist, and its request names its devices.
 *
 * A booking never ends a lease. A lease that begins on a booked device is given an expiry at the booking's start, and
 * is told so. For a lease that was there first, the booking waits. */
#pragma once

#include "daemon/policy/model/model.h"

enum {
    BOOKINGS_MAX = 512 /* pending, on the whole host */
};

static inline bool booking_is_pending(const struct policy_lease *lease)
{
    return lease->request.booked && lease->state == LEASE_WAITING;
}

/* The devices of the pending bookings that start by `time`. */
struct device_set devices_booked_by(const struct policy *policy, uint64_t time);

/* The first pending booking of one of the devices that starts at `from` or later, and is not that tenant's; or NULL. */
const struct policy_lease *booking_next(const struct policy *policy, const struct device_set *devices, uint64_t from,
                                        uint64_t tenant_id);

/* When the request would expire if it began at `start`, bookings aside. */
uint64_t request_expiry(const struct request *request, uint64_t start);

/* Whether the booking is within its tenant's limits, and could ever be served. */
bool booking_is_allowed(const struct policy *policy, const struct request *request, struct refusal *refusal);

/* Chooses devices that nobody has booked or reserved for the request's time. */
bool booking_pick(const struct policy *policy, const struct request *request, struct device_set *picked);

/* Why booking_pick has failed. */
struct clash {
    const struct policy_lease *with; /* the lease in the way that starts last */
    uint64_t from, until;            /* its time */
    uint64_t free_at;                /* the next start at which the request would fit, or NEVER */
};
struct clash booking_clash(const struct policy *policy, const struct request *request);

/* A lease that may still have one of the booking's devices at its start, or NULL. */
const struct policy_lease *booking_may_wait_for(const struct policy *policy, const struct policy_lease *booking);

/* The devices that a pending booking can have at once: its own, or if it named none, others that are free throughout.
 */
bool booking_can_begin(const struct policy *policy, const struct policy_lease *booking, struct device_set *devices);

bool bookings_allow_extension(const struct policy *policy, const struct policy_lease *lease, uint64_t by,
                              struct refusal *refusal);

/* When an active lease lapses unless it is used, or NEVER. */
uint64_t booking_lapses_at(const struct policy *policy, const struct policy_lease *lease);
