/* A machine and its tenants, simulated around the real policy. The world knows the truth that the policy cannot see,
 * and checks the design's promises against it. */
#pragma once

#include "daemon/policy/policy.h"

#include <stddef.h>

enum {
    GPUS = 4,
    DEVICES = 7,
    TENANTS = 4,
    LEASES_MAX = 24,
    OPERATIONS_MAX = 256,
    CLEAN = 0,
    ANYBODY = 99
};

#define REQUIRE(condition, promise) require(condition, promise, #condition)

// NOLINTNEXTLINE(bugprone-macro-parentheses): `each` is a name being declared
#define FOR_EACH_JOB(each) for (struct job *each = world.jobs; each < world.jobs + LEASES_MAX; each++)

struct true_device {
    unsigned slot;
    uint64_t data_of;  /* a tenant, CLEAN or ANYBODY */
    uint64_t held_by;  /* a tenant whose lease has ended, ANYBODY, or 0 */
    uint64_t occupant; /* with ANYBODY: the tenant whose processes those all are, or 0 */
    bool isolated;
    bool unused; /* since boot, which the next daemon finds out */
    bool is_stored;
    struct policy_device stored;
};

struct true_gpu {
    bool plugged;
    int level; /* 0 is the one that the admin left */
    bool saved;
    bool away;  /* under another driver */
    bool whole; /* the GPU that has partitions is in SPX */
};

struct job {
    struct policy_lease lease; /* first, so that the policy's pointer is ours */
    bool in_use, gate_open, is_stored;
    bool warned_idle;
    uint64_t worked_at;
    bool running;                       /* a sliced lease's queues are on the GPU */
    bool client_stopped, known_stopped; /* the second once this daemon has seen it */
    unsigned times_told;                /* that somebody waits */
    uint64_t commands;                  /* how many its worker has been sent */
    struct policy_lease stored;
    bool placed, told_of_booking;
    uint64_t told_expiry; /* at its start */
};

/* What a helper process would be doing. */
struct operation {
    struct action action;
    uint64_t generation;
    uint64_t lease_id;
    bool cleans, restores;
    uint64_t command;
    bool run;
};

/* A step that the simulated daemon reports as done, and leaves out. The promises must catch each. */
enum dropped_step {
    DROP_NOTHING,
    DROP_CLEAN,
    DROP_HOLDER_CHECK,
    DROP_RESTORE,
    DROP_SLICE_CLEAN,
    DROP_WAIT_FOR_STOP,
};

struct world {
    enum dropped_step dropped;
    uint64_t random, step;
    unsigned percent_sharing; /* of requests, in this boot, that are for one shared brokered GPU */
    bool has_cluster;         /* in this boot, GPUs 0 and 3 have Scheduler=yes */
    bool calm;                /* nothing fails any more */
    struct policy policy;
    struct true_gpu gpus[GPUS];
    struct true_device devices[DEVICES];
    struct job jobs[LEASES_MAX];
    struct operation operations[OPERATIONS_MAX];
    size_t operation_count;
    uint64_t next_id;
    unsigned long bookings, cuts;
    unsigned long grants, cleans, quarantines, restarts, mixings, slices, backfills, inner_waits, stops;
    unsigned long reclaims, adoptions, pods, obstacles, vms, spells;
};

extern struct world world;

/* world.c */
unsigned below(unsigned limit);
bool fails(unsigned one_in);
void require(bool holds, const char *promise, const char *condition);
struct true_device *truth(unsigned slot);
void list_devices(void);
void start_daemon(bool gate_was_down);
void settle(unsigned at_most);
void check_promises(void);

/* waiting.c */
void check_admission(const struct job *job);
void check_told_wanted(struct job *job);
void check_waiting(void);
bool waits_for_child(const struct job *job);
void add_waiting_terms(struct request *request);
void waiter_acts(void);
void continue_client(struct job *job);
void finish_client_check(struct job *job);
void crowd_the_line(void);

/* cluster.c */
void add_cluster_terms(struct request *request);
void check_cluster_grant(const struct policy_lease *lease, unsigned slot);
void check_cluster(void);

/* helpers.c */
void begin_operation(struct action action);
void finish_operation(size_t index);

/* bookings.c */
void book(struct job *job);
void date_is_set(void);
void extend(struct policy_lease *lease, uint64_t by);
void check_booking_action(struct action action);
void check_bookings(void);
void bookings_change_while_down(void);
void lease_timer_fires(struct policy_lease *lease);
void cancel_bookings_not_due(void);

/* vms.c */
void vm_acts(void);
void rebind(unsigned gpu, bool away);
void check_vm_admission(const struct job *job);
void check_vms(void);

/* usage.c */
void finish_usage_check(struct job *job);
void usage_is_checked(void);
void report_occupant(struct policy_device *device);
void reserve(const struct policy_device *device, uint64_t tenant);
void check_adoption(const struct policy_lease *lease, struct true_device *known);
