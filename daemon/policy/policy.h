/* The policy decides who gets which device, who holds a GPU's power state, and what a hand-over must do. This header
 * is its whole interface. The caller reports each event through a function below, then carries out every action that
 * policy_next_action gives. The included headers answer questions and change nothing. The policy makes no system
 * call and reads no clock, so tests/unit/policy can drive it through random events.
 *
 * Its folders are four levels, each using only those before it: model/ (the data, and questions about it),
 * queues/ (the waitlists and the action queue), transition/ (what events do to leases and devices) and scheduler/
 * (who is granted next). The files of transition/ call each other, because a lease's end starts a hand-over and a
 * device's failure ends leases. That is the only cycle. health/ stands apart, and judges a GPU's memory counts. */
#pragma once

#include "daemon/policy/health/health.h"
#include "daemon/policy/model/action.h"
#include "daemon/policy/model/booking.h"
#include "daemon/policy/model/deadline.h"
#include "daemon/policy/model/describe.h"
#include "daemon/policy/model/device.h"
#include "daemon/policy/model/fit.h"
#include "daemon/policy/model/isolation.h"
#include "daemon/policy/model/lease.h"
#include "daemon/policy/model/model.h"
#include "daemon/policy/model/neighbours.h"
#include "daemon/policy/model/power.h"
#include "daemon/policy/model/reservation.h"
#include "daemon/policy/model/vram.h"
#include "daemon/policy/model/waiting.h"

#include <stddef.h>

/* `policy` starts zeroed. */
void policy_init(struct policy *policy);
void policy_free(struct policy *policy);

/* After each event, call this until it returns false. An action may be answered at once. */
bool policy_next_action(struct policy *policy, struct action *action);

/* Call before each event. The clock never goes back. */
void policy_set_time(struct policy *policy, uint64_t now);

/* Takes effect with the policy_set_devices that follows. */
void policy_set_settings(struct policy *policy, const struct policy_settings *settings);

/* --- The machine --- */

struct device_listing {
    unsigned slot;
    struct device_facts facts;
};

/* Takes all devices, in bus order. A device that is missing or no longer usable loses its leases, but a VM keeps a GPU
 * that is still listed. A new device counts as dirty unless the caller has filled in its stored fields first. */
void policy_set_devices(struct policy *policy, const struct device_listing *listings, size_t count);

/* A slot is used for the first time. Call before filling in its stored fields, if it has any. */
void policy_device_added(struct policy *policy, struct policy_device *device);

/* Nobody has opened the device since boot, so it is clean. Call before the policy_set_devices that lists it. */
void policy_device_unused(struct policy *policy, struct policy_device *device);

/* A partition switch has made this device. It takes what an admin has said of its GPU's first partition. */
void policy_device_split_off(struct policy *policy, struct policy_device *device);

/* Once device_begins_spell: the driver becomes the device's last tenant, and `id` stands for its lease. */
void policy_spell_began(struct policy *policy, struct policy_device *device, const struct tenant *driver, uint64_t id);

/* amdgpu has been bound to the device anew, after who knows what. Call before the policy_set_devices that lists it. */
void policy_device_rebound(struct policy *policy, struct policy_device *device);

/* The active lease's VM runs. */
void policy_vm_started(struct policy *policy, struct policy_lease *lease);

/* After a restart, for each stored device, before policy_set_devices. `unguarded`: anybody may have used the device
 * meanwhile, because the gate was down or the records are damaged. */
void policy_restore_device(struct policy *policy, struct policy_device *device, bool unguarded);

/* After a restart, before the leases: whether the device's GPU has a saved power level still to be put back. */
void policy_restore_power(struct policy *policy, struct policy_device *device, bool owed);

/* After a restart: policy_set_devices, then this for each stored lease by lease_restore_order, then policy_resumed. */
bool policy_restore_lease(struct policy *policy, struct policy_lease *lease);
void policy_resumed(struct policy *policy);

/* The order of their requests, but reservations before the leases inside them. */
static inline uint64_t lease_restore_order(const struct policy_lease *lease)
{
    return lease->id | (uint64_t)(lease->outer_id != 0) << 63;
}

/* --- Leases --- */

/* The caller owns the lease and has set its id and request. If this returns true, the lease must last until
 * LEASE_FORGET. */
bool policy_request(struct policy *policy, struct policy_lease *lease, struct refusal *refusal);
void policy_end(struct policy *policy, struct policy_lease *lease, enum end_cause cause, const char *reason);
void policy_extend(struct policy *policy, struct policy_lease *lease, uint64_t by);
void policy_logged_in(struct policy *policy, struct policy_lease *lease, bool logged_in);

/* Also call this when a stopped client has been continued. A request whose client is stopped keeps its place, but gets
 * and holds no device. */
void policy_client_seen(struct policy *policy, struct policy_lease *lease, bool stopped);

/* Moves a waiting request ahead of all others. */
bool policy_promote(struct policy *policy, struct policy_lease *lease, struct refusal *refusal);

/* The date has been set, or a GPU has been split anew, so a pending booking stands for other times or devices. */
void policy_booking_moved(struct policy *policy, struct policy_lease *lease, const struct device_set *devices,
                          uint64_t starts_at, uint64_t ends_at);

/* The configuration changed: call for each lease, with the limits in request as they now stand. */
void policy_limits_changed(struct policy *policy, struct policy_lease *lease);

/* Level 0 drops the lock. */
bool policy_set_power(struct policy *policy, struct policy_lease *lease, int level, struct refusal *refusal);

/* A reset or a resume has undone the level. The lease is locked once more, and loses the lock if that fails. */
void policy_power_lapsed(struct policy *policy, struct policy_lease *lease);

/* In these, `failure` is NULL for success. */
void policy_admitted(struct policy *policy, struct policy_lease *lease, const char *failure);
void policy_locked(struct policy *policy, struct policy_lease *lease, const char *failure);
void policy_unlocked(struct policy *policy, struct policy_lease *lease, const char *failure);
void policy_opened(struct policy *policy, struct policy_lease *lease, const char *failure);
void policy_evicted(struct policy *policy, struct policy_lease *lease, const char *failure);

/* Call when asked, and every few seconds for each active lease. */
void policy_usage(struct policy *policy, struct policy_lease *lease, enum usage usage);

/* A sliced lease's worker says whether it has obeyed its latest command, and whether its queues have work. */
void policy_timeslice_reported(struct policy *policy, struct policy_lease *lease, bool obeyed, bool busy);

/* Opens an active lease again after its worker has gone. False if the lease is ending or has an operation under way. */
bool policy_reopen(struct policy *policy, struct policy_lease *lease);

/* The admission stopped at this device, which is occupied or else has failed. The lease goes back to the front of
 * its waitlist. */
void policy_device_unfit(struct policy *policy, struct policy_lease *lease, struct policy_device *device, bool occupied,
                         const char *reason);

/* Call before each attempt at an admission. If one of its devices has been drained meanwhile, this ends the admission,
 * sends the lease back to the front of its waitlist, and returns true. */
bool policy_put_back_if_drained(struct policy *policy, struct policy_lease *lease);

/* Call once lease_deadline has come. */
void policy_lease_timer(struct policy *policy, struct policy_lease *lease);

/* Brings every waiting lease's position up to date, and calls `moved` for each that changed. */
void policy_number_waitlists(struct policy *policy, void (*moved)(struct policy_lease *lease, void *context),
                             void *context);

/* --- Devices --- */

/* For a device that is watched or idle. Holders keep the device watched, and the caller scans again when they may
 * have gone. */
void policy_scanned(struct policy *policy, struct policy_device *device, enum holders_seen holders,
                    const char *description);

/* After a scan that found holders: the user whose they all are, or NO_TENANT. */
void policy_occupant_seen(struct policy *policy, struct policy_device *device, uint64_t tenant_id);

void policy_cleaned(struct policy *policy, struct policy_device *device, bool cleaned);
void policy_clean_interrupted(struct policy *policy, struct policy_device *device);
void policy_slice_cleaned(struct policy *policy, struct policy_device *device);

/* A canary has shown how well the device can be cleaned. Unlike policy_set_devices, this disturbs no hand-over. */
void policy_set_cleaning(struct policy *policy, struct policy_device *device, enum cleaning_level level,
                         const char *remark);

/* Whether a canary has survived the kernel's cleaner. Call policy_set_cleaning next, which acts on it. */
void policy_set_canary_failed(struct policy *policy, struct policy_device *device, bool failed);

/* These three facts are found by a canary too, and disturb no hand-over either. */
void policy_set_proofs(struct policy *policy, struct policy_device *device, bool vram_uncleared, bool switch_unproven);
void policy_set_handles(struct policy *policy, struct policy_device *device, bool handles_unsafe);

/* DIRTY_NONE after a wipe of all of the GPU's VRAM, and DIRTY_UNKNOWN after anybody's use without a lease. */
void policy_vram_is(struct policy *policy, struct policy_device *device, enum dirty_state dirty_state);

/* Quarantines the device, and ends its leases. */
void policy_device_failed(struct policy *policy, struct policy_device *device, const char *reason);

/* What enforce_isolation reads now, and whether the daemon has just changed it. */
void policy_isolation_seen(struct policy *policy, struct policy_device *device, bool on, bool changed_by_us);
void policy_isolated(struct policy *policy, struct policy_device *device);

/* Nothing says what a reset leaves in LDS, so a device with no lease is cleaned again if it can be. */
void policy_device_reset(struct policy *policy, struct policy_device *device);

void policy_order_clean(struct policy *policy, struct policy_device *device);
void policy_drain(struct policy *policy, struct policy_device *device, bool drained, const char *reason);
void policy_hold(struct policy *policy, struct policy_device *device, bool held);
void policy_set_isolation(struct policy *policy, struct policy_device *device, enum isolation_rule rule);

/* Call once device_deadline has come. */
void policy_device_timer(struct policy *policy, struct policy_device *device);
