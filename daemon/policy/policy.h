/* Leases, the waiting line, the power lock and the hand-over. Events come in through these calls, and actions go out
 * through policy_next_action. Nothing here makes a system call or reads a clock. */
#pragma once

#include "daemon/policy/model/model.h"

#include <stddef.h>

/* In the order in which they come when several are due. "→" names the event that must answer. */
enum action_kind {
    DEVICE_SAVE, /* it changed: store it, and rearm its timer */
    DEVICE_QUARANTINED,
    DEVICE_SCAN,        /* end the last tenant's holders, find the rest, wait for work → policy_scanned */
    DEVICE_CLEAN,       /* restore power if restores_power, clean if device_needs_clean → policy_cleaned */
    DEVICE_ISOLATE,     /* → policy_isolated */
    DEVICE_CLEAN_SLICE, /* all of its leases' queues are paused → policy_slice_cleaned or _device_failed */
    LEASE_CLOSE,        /* close the gate */
    LEASE_SAVE,         /* it changed: store it, rearm its timer, tell its client */
    LEASE_BEGAN,
    LEASE_ENDED,
    LEASE_WARN_STALLED,
    LEASE_WARN_EXPIRY,
    LEASE_WARN_IDLE,
    LEASE_ADMIT,       /* check holders, clean again if need be, set isolation → policy_admitted or _device_unfit */
    LEASE_LOCK,        /* → policy_locked */
    LEASE_UNLOCK,      /* → policy_unlocked */
    LEASE_OPEN,        /* open the gate, start the worker → policy_opened */
    LEASE_TIMESLICE,   /* order its worker to run or stop, as pace.may_run says → policy_timeslice_reported */
    LEASE_CHECK_USAGE, /* see whether any process has its devices open → policy_usage */
    LEASE_EVICT,       /* end its processes, give back its power lock → policy_evicted */
    LEASE_FORGET,      /* the policy is done with it */
};

struct action {
    enum action_kind kind;
    struct policy_lease *lease;
    struct policy_device *device;
};

/* `policy` starts zeroed. */
void policy_init(struct policy *policy);
void policy_free(struct policy *policy);

/* Call until it gives false, after each event. Actions may be answered at once. */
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

/* All devices, in bus order; one that is missing or no longer usable loses its leases. A new device's history is
 * unknown unless the caller has filled in its stored fields first. */
void policy_set_devices(struct policy *policy, const struct device_listing *listings, size_t count);

/* A slot is used for the first time. Call before filling in its stored fields, if it has any. */
void policy_device_added(struct policy *policy, struct policy_device *device);

/* Nobody has opened the device since boot, so it is clean. Call before the policy_set_devices that lists it. */
void policy_device_unused(struct policy *policy, struct policy_device *device);

/* A partition switch has made this device. It takes what an admin has said of its GPU's first partition. */
void policy_device_split_off(struct policy *policy, struct policy_device *device);

/* After a restart, for each stored device, before policy_set_devices. `unguarded`: anybody may have used the device
 * meanwhile, because the gate was down or the records are damaged. */
void policy_restore_device(struct policy *policy, struct policy_device *device, bool unguarded);

/* After a restart, before the leases: whether the device's GPU has a saved power level still to be put back. */
void policy_restore_power(struct policy *policy, struct policy_device *device, bool owed);

/* After a restart: policy_set_devices, then this for each stored lease by lease_restore_order, then policy_resumed. */
bool policy_restore_lease(struct policy *policy, struct policy_lease *lease);
void policy_resumed(struct policy *policy);

/* As they asked, but reservations before the leases inside them. */
static inline uint64_t lease_restore_order(const struct policy_lease *lease)
{
    return lease->id | (uint64_t)(lease->outer_id != 0) << 63;
}

/* --- Leases --- */

/* The caller owns the lease, has set its id and request, and keeps it until LEASE_FORGET, unless this is false. */
bool policy_request(struct policy *policy, struct policy_lease *lease, struct refusal *refusal);
void policy_end(struct policy *policy, struct policy_lease *lease, enum end_cause cause, const char *reason);
bool policy_may_extend(const struct policy_lease *lease, uint64_t by, struct refusal *refusal);
void policy_extend(struct policy *policy, struct policy_lease *lease, uint64_t by);
void policy_logged_in(struct policy *policy, struct policy_lease *lease, bool logged_in);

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
void policy_usage(struct policy *policy, struct policy_lease *lease, bool in_use);

/* A paced lease's worker says whether it has obeyed its latest order, and whether its queues have work. */
void policy_timeslice_reported(struct policy *policy, struct policy_lease *lease, bool obeyed, bool busy);

/* An active lease whose worker has gone is opened once more. False if it is ending or has an operation under way. */
bool policy_reopen(struct policy *policy, struct policy_lease *lease);

/* The admission stopped at this device, which is occupied or else has failed. The lease goes back to its place. */
void policy_device_unfit(struct policy *policy, struct policy_lease *lease, struct policy_device *device, bool occupied,
                         const char *reason);

uint64_t lease_deadline(const struct policy *policy, const struct policy_lease *lease);
void policy_lease_timer(struct policy *policy, struct policy_lease *lease);

/* Brings every waiting lease's place up to date, and calls `moved` for those that changed. */
void policy_number_waitlists(struct policy *policy, void (*moved)(struct policy_lease *lease, void *context),
                             void *context);

/* --- Devices --- */

/* For a device that is watched or idle. Holders keep it watched, and the caller scans again when they may have gone. */
void policy_scanned(struct policy *policy, struct policy_device *device, enum holders_seen holders,
                    const char *description);
void policy_cleaned(struct policy *policy, struct policy_device *device, bool cleaned);
void policy_clean_interrupted(struct policy *policy, struct policy_device *device);
void policy_slice_cleaned(struct policy *policy, struct policy_device *device);

/* A canary has shown what its cleaning is worth. Unlike policy_set_devices, this disturbs no hand-over. */
void policy_set_cleaning(struct policy *policy, struct policy_device *device, enum cleaning_level level,
                         const char *remark);

/* Whether a canary has survived the kernel's cleaner. Call policy_set_cleaning next, which acts on it. */
void policy_set_canary_failed(struct policy *policy, struct policy_device *device, bool failed);

/* These three facts come from a helper too, and disturb no hand-over either. */
void policy_set_proofs(struct policy *policy, struct policy_device *device, bool vram_uncleared, bool switch_unproven);
void policy_set_handles(struct policy *policy, struct policy_device *device, bool handles_unsafe);

/* DIRTY_NONE after a wipe of all of its GPU's, and DIRTY_UNKNOWN after anybody's use without a lease. */
void policy_vram_is(struct policy *policy, struct policy_device *device, enum dirty_state dirty_state);

/* Ends any leases that it has. */
void policy_device_failed(struct policy *policy, struct policy_device *device, const char *reason);

/* What the kernel shows now, and whether that is our doing. */
void policy_isolation_seen(struct policy *policy, struct policy_device *device, bool on, bool changed_by_us);
void policy_isolated(struct policy *policy, struct policy_device *device);

/* Nothing says what a reset leaves in LDS, so a device with no lease is cleaned again if it can be. */
void policy_device_reset(struct policy *policy, struct policy_device *device);

bool policy_may_order_clean(const struct policy_device *device, struct refusal *refusal);
void policy_order_clean(struct policy *policy, struct policy_device *device);
void policy_drain(struct policy *policy, struct policy_device *device, bool drained, const char *reason);
void policy_hold(struct policy *policy, struct policy_device *device, bool held);
void policy_set_isolation(struct policy *policy, struct policy_device *device, enum isolation_rule rule);

uint64_t device_deadline(const struct policy_device *device);
void policy_device_timer(struct policy *policy, struct policy_device *device);

/* --- Questions --- */

enum device_state {
    STATE_READY,
    STATE_LEASED,
    STATE_DRAINING,
    STATE_CLEANING,
    STATE_QUARANTINED,
    STATE_OCCUPIED,
    STATE_OFFLINE,
};

enum isolation_wish {
    WISH_LEAVE,
    WISH_ON,
    WISH_OFF
};

enum device_state device_state(const struct policy_device *device);
const char *device_reason(const struct policy_device *device); /* "" for none */
bool device_is_fenced(const struct policy *policy, const struct policy_device *device);

/* It has a way of cleaning that its Clean= accepts. */
bool device_has_cleaner(const struct policy_device *device);
bool device_may_clean(const struct policy_device *device);
bool device_needs_clean(const struct policy_device *device);
bool device_must_be_clean(const struct policy *policy,
                          const struct policy_device *device); /* or it goes to no other tenant */
bool device_holds_anothers_data(const struct policy_device *device, uint64_t tenant_id);
bool vram_holds_anothers_data(const struct policy *policy, unsigned slot, uint64_t tenant_id);
struct device_set devices_of_gpu(const struct policy *policy, unsigned slot); /* itself too */
enum isolation_rule device_isolation_rule(const struct policy_device *device);
enum isolation_wish device_isolation_wish(const struct policy *policy, const struct policy_device *device);

/* Its GPU's other partitions keep the tenant off it for now: no wipe could cover its VRAM, and the kernel clears none.
 */
bool vram_bars(const struct policy *policy, unsigned slot, uint64_t tenant_id);

/* Its GPU's other partitions have no lease and no holder. */
bool neighbours_are_idle(const struct policy *policy, unsigned slot);

/* Different tenants are on it, and only enforce_isolation keeps them apart. */
bool device_needs_kernel_isolation(const struct policy_device *device);

/* A second tenant has been let in beside the first. */
bool device_has_had_strangers(const struct policy_device *device);

/* An admission finds the device checked, cleaned and in use by the leases that this one shares it with. */
static inline bool lease_joins(const struct policy_lease *lease, const struct policy_device *device)
{
    return lease->request.shared && device->awaiting_release;
}

/* It could be served, but not without some of these devices. */
bool request_depends_on(const struct policy *policy, const struct request *request, const struct device_set *devices);

/* For a cgroup that a scheduler or a container engine made, and will remove. */
bool lease_is_external(const struct policy_lease *lease);

/* A reservation of any kind: it covers all of a tenant's processes. */
bool lease_is_user_wide(const struct policy_lease *lease);
struct device_set tenant_reserved_devices(const struct policy *policy, uint64_t tenant_id);

/* It has all of this device's GPU, and its processes open the GPU themselves. */
bool lease_has_gpu_natively(const struct policy *policy, const struct policy_lease *lease, unsigned slot);

/* Its admission notes this device's power level, so that the hand-over can undo what the tenant's profiler leaves. */
bool lease_remembers_power(const struct policy *policy, const struct policy_lease *lease, unsigned slot);

/* "GPU 1", "GPUs 0, 1.2". */
void devices_describe(const struct policy *policy, const struct device_set *devices, char *text, size_t size);
void request_describe(const struct policy *policy, const struct request *request, char *text, size_t size);

static inline unsigned device_slot(const struct policy *policy, const struct policy_device *device)
{
    return (unsigned)(device - policy->devices);
}

static inline unsigned gpu_slot_of(unsigned slot)
{
    return slot / PARTITIONS_PER_GPU;
}

static inline uint64_t time_after(uint64_t time, uint64_t length)
{
    return length >= NEVER - time ? NEVER : time + length;
}
