/* The daemon's state, shared by the files of this folder. */
#pragma once

#include "daemon/config/config.h"
#include "daemon/host/gate/gate.h"
#include "daemon/loop/backlog.h"
#include "daemon/policy/policy.h"
#include "daemon/report/counters.h"
#include "daemon/state/receipt.h"
#include "daemon/state/verification.h"
#include "daemon/store/store.h"

#include <event2/event.h>
#include <event2/event_struct.h>

struct options {
    const char *config_path;
    bool config_required;
    const char *socket_path;
    const char *state_directory;
    const char *history_directory;
    const char *root;
};

/* A PCI address keeps its slot for the whole boot, whatever comes and goes around it. */
struct gpu_slot {
    char pci[PCI_ADDRESS_SIZE]; /* "" while free */
    const struct gpu *gpu;      /* NULL while it is not on the bus */
    bool seen_usable;
    bool display; /* as first seen: plugging a monitor in or out must not move the fence */
    struct gpu_usage usage;
    struct proof proof;
    struct wipe_record last_wipe;
    uint64_t wipe_mark; /* like a station's clean_mark, for all partitions and the last complete wipe */
    bool wiping;
};

/* The server's side of a device. */
struct station {
    struct server *server;
    struct policy_device *device;
    struct event timer;
    struct event rescan;
    uint64_t rescan_delay;
    bool scanning, scan_again;
    unsigned record;
    bool unsaved, save_put_off;
    uint32_t render_minor;
    uint64_t instance;      /* changes when the driver makes the device anew */
    uint64_t clean_mark;    /* the gate's count of exempt opens at the last clean, or MARK_SUSPECT */
    uint64_t newest_client; /* see struct holder_filter */
    uint64_t reported_lease_id;
    uint64_t cleaned_tick;
    uint64_t cleaned_at;          /* since 1970, or 0 */
    uint64_t admitted_generation; /* the device's, when an admission last began on it */
    struct receipt receipt;
    unsigned residents;                     /* processes that had it open during the last clean */
    char clean_failure[REASON_SIZE / 2];    /* why the last clean, with no fence, did not happen */
    bool cleaning, has_canary, clean_waits; /* a helper is at it; with a canary; another is wanted */
    bool canary_ordered;
    bool was_reset; /* since its last hand-over */
    char *isolation_failure;
};

#define MARK_SUSPECT UINT64_MAX

/* Work in proportion to the number of leases is done at once up to this many, and beyond that now and then. */
enum {
    SHORT_WAITLIST = 256
};

enum {
    ACCOUNT_BUCKETS = 251
};

/* One subject of the questions to the directory service; see lookup.h. */
struct asking {
    bool under_way, awaited;
    bool was_slow; /* the last time */
    uint64_t began_at, ended_at;
};

struct lookups {
    uint64_t generation; /* of the configuration */
    struct asking names;
    unsigned under_way, answers;
    uint64_t local_stamp;
    uid_t exempt[CONFIG_LIST_MAX]; /* as the gate was told */
    struct event retry;
    uint64_t retry_ms;
};

struct server {
    struct options options;
    char *power_directory;
    char *doorbell_directory;
    char *memory_directory;
    struct config config;
    struct event_base *events;
    struct store store;
    struct drains *drains;
    struct history *history;
    struct history_service *history_service;
    int exit_status;
    bool stopping;
    bool announced; /* to systemd, as ready */
    struct backlog notifications;
    struct event ready_deadline;
    struct event clock_jump;
    uint64_t tick; /* orders requests and results */

    struct gate gate;
    bool gate_was_down;
    int cgroup_root, helpers_cgroup, tasks_cgroup; /* -1 without the gate */
    LIST_HEAD(, task) tasks;
    struct error interruption; /* of the last helper to end, or "" */

    struct machine *machine;
    uint64_t topology_generation;
    struct gpu_slot slots[GPU_SLOTS];
    struct station *stations[DEVICE_SLOTS];
    bool refreshing, refresh_due, reload_due;
    bool kfd_locked, kfd_check_due;
    bool has_wipe_waiters;
    struct error refresh_failure;
    struct reload_outcome {
        uint64_t tick; /* when it began */
        struct error failure;
    } last_reload;
    struct error partition_failure; /* of Partition= */
    struct repartition *repartition;
    struct device_watch *device_watch;
    struct resets *resets;
    uint64_t log_position; /* the kernel's log has been acted on up to here; 0 when unknown */
    struct listener *listener;
    struct closer *closer;
    struct kept_memory *kept_memory;
    struct status_feed *status_feed;

    LIST_HEAD(, account) accounts[ACCOUNT_BUCKETS]; /* by uid */
    struct lookups lookups;
    struct turns {
        TAILQ_HEAD(, account) accounts; /* that have a request to read; the first is next */
        uid_t last_served;
        struct event next;
    } turns;
    TAILQ_HEAD(, peer) peers, deferred_peers;
    TAILQ_HEAD(, tenancy) tenancies, tenancies_to_tell;
    size_t peer_count, tenancy_count;
    uint64_t descriptor_limit;
    uint64_t next_lease_id;
    struct event renumber;
    LIST_HEAD(, session) sessions;

    struct counters counters;
    struct policy policy;
};

/* server.c. Returns the exit status. */
int server_run(const struct options *options);
void server_fail(struct server *server, int exit_status, const char *message);

/* Called once the machine is known and the stored state is back. */
void server_start_serving(struct server *server);
void server_consider_ready(struct server *server);

/* actions.c. Every callback from the event loop starts with the first and ends with the second. */
void server_wake(struct server *server);
void server_settle(struct server *server);
void server_on_deadline(evutil_socket_t fd, short what, void *server); /* does just those two */
void server_number_line(struct server *server);
void server_on_renumber(evutil_socket_t fd, short what, void *server);

/* The event loop's clock is coarse, so a timer may fire a tick early: whoever compares with the time sets it again. */
void timer_set(const struct server *server, struct event *timer, uint64_t deadline);
uint64_t wall_time(uint64_t time);

static inline bool server_has_gate(const struct server *server)
{
    return server->gate.rights >= 0;
}
