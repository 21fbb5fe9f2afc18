/* The task that makes a lease's devices ready for its tenant. For each device it checks that nobody holds it, cleans it
 * again if need be, sets its isolation and notes its power level. Then it wipes the VRAM of all the lease's GPUs at
 * once, reads their memory counts, and makes the lease's cgroup. It opens no gate. */
#pragma once

#include "common/base/error.h"
#include "common/probe/memory_health.h"
#include "daemon/policy/policy.h"
#include "daemon/tasks/clean/registers.h"
#include "daemon/tasks/clean/wipe.h"
#include "daemon/tasks/lease/lease_cgroup.h"

#include <errno.h>

struct admit_device {
    struct task_device device;
    bool joins;          /* other shared leases have the device, checked and cleaned */
    bool cleans_to_join; /* the first tenant to join another */
    bool adopts;         /* the processes of `adopter` are on it, and stay */
    uid_t adopter;
    bool may_clean, needs_clean;
    bool bars_exempt_use;  /* it cannot be cleaned and must be clean */
    uint64_t exempt_opens; /* the gate's count at its last clean */
    enum isolation_target isolation;
    bool tries_switch; /* with a canary */
    bool remembers_power;
    struct wipe_plan wipe;

    bool reads_health;                  /* for its whole GPU */
    struct memory_health judged_health; /* the counts that the daemon has found no fault in */
    bool may_be_unreadable;             /* an admin has accepted that */
};

struct admit_input {
    struct machine_stamp machine;
    struct lease_cgroup_plan cgroup;
    uint64_t health_patience_ms; /* for a reset to end */
    unsigned count;              /* 0 inside a reservation, which has prepared the devices */
    struct admit_device devices[DEVICE_SLOTS];
};

struct admit_device_result {
    uint64_t newest_client;
    bool opened_by_exempt;
    struct registers_result registers;
    enum isolation_target isolation; /* as it has been set */
    bool isolation_changed;
    struct verify_report switch_report;
    struct wipe_result wipe;
    int wipe_status;
    struct error wipe_error;
    struct memory_health health;
};

struct admit_result {
    bool machine_changed; /* so nothing was done */
    bool health_changed;  /* so the daemon must judge it, and no cgroup was made */

    /* Where the task was when it failed or timed out. */
    bool at_device; /* so the failure is that device's, and not only this lease's */
    unsigned index;
    bool occupied, cleaning;

    uint64_t cgroup_id;
    struct admit_device_result devices[DEVICE_SLOTS];
};

extern const struct task_kind admit_task;

/* The wipe has failed only because another partition of the GPU is in use. */
static inline bool admit_wipe_met_neighbour(const struct admit_device_result *result)
{
    return result->wipe_status == -EBUSY && !result->wipe.alone;
}
