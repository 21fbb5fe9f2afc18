/* A device is what can be leased: a GPU, or one partition of a partitioned GPU. Once it has been seen or stored, it
 * lasts as long as the daemon. */
#pragma once

#include "daemon/state/state.h"

struct engine;

/* The time for which another driver has a GPU with no lease: see engine/machine/spells.h. */
struct spell {
    uint64_t id;       /* from the same count as leases'; 0 for no spell */
    uint64_t since;    /* on the policy's clock */
    uint64_t began_at; /* since 1970 */
    char driver[32];
};

struct device {
    struct policy_device *model;
    struct gpu_slot *gpu;
    unsigned slot;
    unsigned record; /* its number in the state file */
    bool unsaved;

    uint32_t render_minor;
    uint64_t instance;      /* changes when the driver makes the device anew */
    uint64_t newest_client; /* see struct holder_filter */

    /* The last clean. */
    uint64_t exempt_opens_at_clean; /* the gate's count, or EXEMPT_OPENS_UNKNOWN */
    uint64_t cleaned_sequence;
    uint64_t cleaned_at;                 /* since 1970, or 0 */
    unsigned residents;                  /* processes that had the device open meanwhile */
    char clean_failure[REASON_SIZE / 2]; /* why it did not happen, on a device with no fence */
    uint64_t reported_lease_id;          /* the lease after which a clean was last put in the history */

    struct spell spell;
    bool canary_ordered;
    bool was_reset; /* since its last hand-over */
    struct receipt receipt;
    char *isolation_failure;

    struct gpu_processes *processes; /* as the last scan for status found them; NULL for none */
    uint64_t processes_generation;   /* the model's, then */

    /* The engine's alone. */
    struct engine *engine;
    struct device_work {
        struct timer deadline, rescan;
        uint64_t rescan_delay;
        bool scanning, scan_again;
        bool cleaning, clean_waits;
        bool verifying;               /* the clean under way has a canary or a probe */
        uint64_t admitted_generation; /* the model's, when an admission last began on the device */

        struct activity_seen {
            uint64_t generation; /* the model's, at that check */
            uint64_t counters, jobs;
            bool has_jobs;
        } activity;
    } work;
};

/* Makes the device if need be. NULL when out of memory. */
struct device *device_get(struct state *state, unsigned slot);
void devices_free(struct state *state);

/* NULL when no GPU has had that address in this boot. "" finds a free slot. */
struct gpu_slot *gpu_slot_find(struct state *state, const char *pci);
uint64_t gpu_slot_vram_bytes(const struct gpu_slot *gpu);

struct tenant spell_tenant(const struct spell *spell);

/* NULL when the driver has no such device now. */
const struct partition *device_partition(const struct device *device);

/* A canary has survived the kernel's cleaner on its GPU, and none has died on this device since. */
bool device_failed_canary(const struct device *device);

/* Whether the device's next clean has a canary around it. */
bool device_needs_canary(const struct state *state, const struct device *device);

/* Why its GPU has had no canary, as far as that is known without trying; or "". */
const char *device_unverified_reason(const struct state *state, const struct device *device);
const char *device_uncleaned_reason(const struct device *device);

/* At the end of an admission. Leases that join this one, or run inside it, have the same receipt. */
void device_take_receipt(const struct state *state, struct device *device, const struct policy_lease *lease);
