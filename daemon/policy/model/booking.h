/* Questions about bookings. A booking is a reservation for a later time. Until it is admitted it is "pending": its
 * state is LEASE_WAITING, it is on the policy's list of bookings and on no waitlist, and its request names its devices.
 *
 * For a lease that was there first, a booking waits. A lease that begins on a booked device is told so. It is cut
 * short, with WarnBefore= of notice, only while the booking's tenant waits for the devices and nothing but such leases
 * is in the way. A booking that cannot begin lapses. */
#pragma once

#include "daemon/policy/model/model.h"

enum {
    BOOKINGS_MAX = 512 /* pending, on the whole host */
};

static inline bool booking_is_pending(const struct policy_lease *lease)
{
    return lease->request.booked && lease->state == LEASE_WAITING;
}

static inline bool lease_is_cut_short(const struct policy_lease *lease)
{
    return lease->booking.cut_by && lease->expires_at < lease->booking.full_expiry;
}

/* The devices on which a job would run into a booking that it would rather wait for: its --for does not fit, or the
 * booking is less than WarnBefore= away. */
struct device_set devices_booked_against(const struct policy *policy, const struct request *request);

/* Whether the booking could begin once the hand-overs under way, and the leases that were told of it, were over. */
bool booking_has_clear_way(const struct policy *policy, const struct policy_lease *booking);

/* Whether the booking's tenant has a job in line that could run in it. */
bool booking_is_awaited(const struct policy *policy, const struct policy_lease *booking);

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
