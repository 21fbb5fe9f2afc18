/* What the policy asks its caller to do. An action concerns one lease or one device, and some must be answered by an
 * event. */
#pragma once

#include "daemon/policy/model/model.h"

/* In the order in which they come when several are due. "→" names the event that must answer. */
enum action_kind {
    DEVICE_SAVE, /* the device changed: store it, and rearm its timer */
    DEVICE_QUARANTINED,
    DEVICE_SCAN,          /* end the last tenant's holders, find the rest, wait for work → policy_scanned */
    DEVICE_CLEAN,         /* restore power if restores_power, clean if device_needs_clean → policy_cleaned */
    DEVICE_ISOLATE,       /* → policy_isolated */
    DEVICE_CLEAN_SLICE,   /* all of its leases' queues are paused → policy_slice_cleaned or _device_failed */
    LEASE_CLOSE,          /* close the gate */
    LEASE_SAVE,           /* the lease changed: store it, rearm its timer, notify its client */
    LEASE_WARN_BOOKING,   /* its booking has begun or is held up, or it runs into another's */
    LEASE_WARN_TIME_BACK, /* a booking now cuts it short, or no longer does */
    LEASE_BEGAN,
    LEASE_ENDED,
    LEASE_WARN_STALLED,
    LEASE_WARN_EXPIRY,
    LEASE_WARN_IDLE,
    LEASE_WARN_WANTED,
    LEASE_WARN_OUTSIDE, /* the reservation in which it waited has ended */
    LEASE_ADMIT,        /* check holders, clean again if need be, set isolation → policy_admitted or _device_unfit */
    LEASE_LOCK,         /* → policy_locked */
    LEASE_UNLOCK,       /* → policy_unlocked */
    LEASE_OPEN,         /* open the gate, start the worker → policy_opened */
    LEASE_TIMESLICE,    /* make its worker run or stop, as timeslice.may_run says → policy_timeslice_reported */
    LEASE_CHECK_USAGE,  /* see whether its devices are open, and run work → policy_usage */
    LEASE_CHECK_CLIENT, /* see whether the waiting client is stopped → policy_client_seen */
    LEASE_EVICT,        /* end its processes, give back its power lock → policy_evicted */
    LEASE_FORGET,       /* the caller may free the lease */
};

struct action {
    enum action_kind kind;
    struct policy_lease *lease;
    struct policy_device *device;
};
