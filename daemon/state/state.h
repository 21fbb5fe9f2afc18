/* All that the daemon knows: the configuration, the machine, and its devices, leases, users and logins.
 *
 * The policy has a model of each device and lease, and makes every decision. The objects here add what the policy need
 * not know: processes, tokens, records. Nothing in this folder acts on a GPU or talks to a client. Code that changes an
 * object marks it as changed, and the API tells the clients after the event. */
#pragma once

#include "common/base/error.h"
#include "common/probe/memory_health.h"
#include "common/probe/topology.h"
#include "daemon/config/config.h"
#include "daemon/config/options.h"
#include "daemon/host/holders/gpu_processes.h"
#include "daemon/loop/loop.h"
#include "daemon/state/receipt.h"
#include "daemon/state/verification.h"
#include "daemon/store/store.h"

enum {
    USER_BUCKETS = 251,
    EXEMPT_CGROUPS_MAX = 64,

    /* Work in proportion to the number of leases is done at once up to this many, and beyond that now and then. */
    FEW_LEASES = 256
};

struct device;
struct engine;

struct gpu_health {
    struct health_record record; /* stored with the drains */
    struct memory_health counts; /* the last reading */
    uint64_t sequence;           /* when that was taken in */
    bool judged;                 /* since the last discovery, which may have changed the GPU or the limit */
};

/* A PCI address keeps its slot for the whole boot, whatever comes and goes around it. */
struct gpu_slot {
    char pci[PCI_ADDRESS_SIZE]; /* "" while the slot is free */
    const struct gpu *probed;   /* NULL while the GPU is not on the bus */
    bool seen_usable;
    bool display; /* as first seen: plugging a monitor in or out must not move the fence */
    struct gpu_usage usage;
    struct gpu_health health;
    struct verification verification;
    struct wipe_record last_wipe;
    uint64_t exempt_opens_at_wipe; /* the gate's count for all partitions, at the last complete wipe */
    bool wiping;
};

/* The daemon's questions to the directory service about one user, or about the configuration's names. */
struct lookup {
    bool under_way;
    bool awaited;  /* requests wait for the answer, which is expected in a moment */
    bool was_slow; /* the last time */
    uint64_t ended_at;
    struct timer patience;
    struct engine *engine;
};

/* The cgroups that root has exempted by id. */
struct exempt_cgroups {
    size_t count;
    uint64_t ids[EXEMPT_CGROUPS_MAX]; /* the rest are 0 */
    unsigned record;
};

struct state {
    const struct options *options;
    struct config config;
    uint64_t config_generation; /* grows at each reload */
    struct lookup names_lookup;
    bool has_gate;
    struct exempt_cgroups exempt_cgroups;

    struct store store;
    uint64_t next_lease_id;
    uint64_t log_position; /* the kernel's log has been acted on up to here; 0 when unknown */

    uint64_t topology_generation;
    bool kfd_locked;
    struct process_hiding process_hiding;
    struct gpu_slot gpus[GPU_SLOTS];
    struct device *devices[DEVICE_SLOTS];

    TAILQ_HEAD(, lease) leases;
    size_t lease_count;
    LIST_HEAD(, user) users[USER_BUCKETS];
    LIST_HEAD(, login) logins;
    TAILQ_HEAD(, ending) endings; /* oldest first */
    struct fd_watch terminals;    /* inotify, once a login waits for a terminal */
    bool terminals_to_tell;

    TAILQ_HEAD(, lease) changed_leases; /* whose clients have yet to hear of it */
    bool changed;                       /* something that status shows */

    /* The latest failure of each kind, or "", for status. */
    struct problems {
        struct error drains, bookings, tasks, partition, discovery;
    } problems;

    /* Last, as most of their pages stay untouched. */
    struct machine machine;
    struct policy policy;
};

/* `state` starts zeroed. */
static inline void state_init(struct state *state, const struct options *options)
{
    state->options = options;
    state->store.fd = -1;
    TAILQ_INIT(&state->leases);
    TAILQ_INIT(&state->endings);
    TAILQ_INIT(&state->changed_leases);
    policy_init(&state->policy);
}
