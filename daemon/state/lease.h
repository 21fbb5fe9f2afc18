/* A lease, from its request until its last process has gone: whose it is, its processes, and the clients that follow
 * it.
 *
 * A lease has one operation under way at a time, and the policy does not forget it before that has been answered. So a
 * task that is part of such an operation may keep a pointer to the lease; any other must keep its id. */
#pragma once

#include "daemon/host/gate/gate.h"
#include "daemon/host/gpu/power.h"
#include "daemon/host/process/cgroup.h"
#include "daemon/loop/pid_watch.h"
#include "daemon/state/pod.h"
#include "daemon/state/user.h"

enum {
    TOKEN_SIZE = 16,
    NOTE_MAX = 200,
    NOTICES_MAX = 8,
    GROUPS_KEPT = 128
};

struct engine;
struct job;

/* The part of a client that follows a lease. `lease` becomes NULL when the lease is freed. */
struct lease_follower {
    struct lease *lease;
    LIST_ENTRY(lease_follower) link;
};

struct lease {
    struct policy_lease model; /* first, so that the policy's pointer is ours */
    struct user *user;         /* NULL for a service, a pod and a VM */
    struct credentials who;
    uint8_t token[TOKEN_SIZE];
    char *note;
    char *command;      /* or NULL. It can hold secrets, so only the history shows it */
    int exit_status;    /* of the command, as wait(2) gives it; -1 while it is not known */
    uint64_t key;       /* of an external lease: the hash of the job's or container's id */
    uint64_t began_at;  /* since 1970 */
    uint64_t used_ms;   /* how long its devices have run work, or NEVER while that has not been measured */
    bool joined_others; /* it came to a GPU that other users had */
    unsigned record;    /* its number in the state file */
    bool unsaved;

    /* Of a detached job, whose lease has no client until it has devices. */
    uint64_t job_id;
    struct job *job;
    bool job_put_back; /* the job's file may say that it waits, so its command must not begin */

    struct pid_watch client, worker, power_keeper;
    uint64_t cgroup_id;
    struct pod_group *pods; /* of a Kubernetes lease, which has their cgroups in place of cgroup_id; else NULL */
    int worker_socket;      /* the client's end, until it has been sent */
    bool socket_lost;       /* an earlier daemon died before it had sent that */
    bool restarting_worker; /* from the client's request until it has been sent the new socket */

    struct power_report power; /* empty until the lock is in force */
    uint64_t locked_sequence;
    bool power_overridden;
    char *power_failure;

    LIST_HEAD(, lease_follower) followers;
    char *notices[NOTICES_MAX];
    size_t notice_count;
    bool changed;
    uint64_t notified_digest;

    /* The engine's alone. */
    struct engine *engine;
    struct lease_work {
        struct timer deadline;
        bool gate_open;
        bool awaits_discovery, awaits_wipe, awaits_old_cgroup;
        bool looked_at_end; /* a VM's lease: a discovery has been asked for since it ended */
        bool cgroup_failed; /* the task that was to make its cgroup beside a wipe has failed */
        bool evicted;       /* the task that ends its processes has run */
        bool passed_health; /* its admission has found no fault in its GPUs' memory */
        unsigned power_tries;
        bool awaits_job; /* a detached job's process has yet to connect */

        struct fd_watch worker_report;
        struct timer worker_deadline;
        void (*on_worker_started)(struct lease *lease, const char *failure);
        bool replacing_worker; /* until the new one is ready */
        bool doorbells_kept;   /* from earlier workers */
        uint64_t memory_count; /* the count of kept memory that follows the old one's end */

        int timeslice_commands; /* -1 unless its time is sliced */
        struct fd_watch timeslice_reports;
        uint64_t timeslice_serial; /* of the latest command */

        uint64_t usage_round; /* the last check that has covered it */
        uint64_t counted_to;  /* used_ms goes up to this time; 0 after a restart */
        bool was_working;
    } work;

    TAILQ_ENTRY(lease) link, changed_link;
};

static inline struct lease *lease_of(const struct policy_lease *model)
{
    return (struct lease *)model;
}

static inline const struct lease_kind_info *lease_kind_of(const struct lease *lease)
{
    return request_kind(&lease->model.request);
}

/* The cgroups that the gate lets in for the lease. A user-wide lease has none. */
static inline unsigned lease_cgroup_count(const struct lease *lease)
{
    return lease->pods ? lease->pods->count : lease->cgroup_id != 0;
}

static inline uint64_t lease_cgroup(const struct lease *lease, unsigned index)
{
    return lease->pods ? lease->pods->pods[index].cgroup_id : lease->cgroup_id;
}

static inline bool lease_has_cgroup(const struct lease *lease, uint64_t id)
{
    return id && (lease->cgroup_id == id || pod_find(lease->pods, id));
}

/* Its uid is that of somebody on the host, who can be told things. */
static inline bool lease_has_person(const struct lease *lease)
{
    return lease->user && !lease->who.stranger && lease->who.uid != CONTAINED_ROOT;
}

/* NULL when out of memory. The caller fills in the request, and then submits or frees the lease. */
struct lease *lease_new(struct state *state, enum lease_kind kind, const struct credentials *who, const char *note);
void lease_free(struct state *state, struct lease *lease);
void leases_free(struct state *state);

struct lease *lease_find(const struct state *state, uint64_t id);

/* Keeps a copy, cut at COMMAND_LINE_MAX. NULL is no command. False when out of memory. */
bool lease_set_command(struct lease *lease, const char *command);

/* Gives a Kubernetes lease its names, and no pod yet. `claim` may be NULL. False when out of memory. */
bool lease_set_pods(struct lease *lease, const char *kube_namespace, const char *name, const char *claim);

/* Takes the tenant's name from its user. */
void lease_name_tenant(struct lease *lease);

/* Reads the tenant's limits from the configuration into the request. */
void lease_set_limits(const struct state *state, struct lease *lease);

/* With 0 the request waits for a hand-over under way, but for no other tenant. */
void lease_set_wait(const struct state *state, struct lease *lease, uint64_t wait_ms);

/* Its clients hear of it after this event. */
void lease_changed(struct state *state, struct lease *lease);

/* For keys and tenants' ids. Anyone can make collisions, so it tells apart only names that one and the same user chose.
 */
uint64_t name_hash(const char *name);

uint64_t service_tenant_id(const char *unit);
