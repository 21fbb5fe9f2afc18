/* The server's side of a lease: its processes, its record, and the clients that follow it. */
#pragma once

#include "daemon/host/gpu/power.h"
#include "daemon/host/holders/holders.h"
#include "daemon/ipc/connection.h"

enum {
    TOKEN_SIZE = 16,
    NOTE_MAX = 200,
    NOTICES_MAX = 8,
    GROUPS_KEPT = 128
};

/* A tenant's id is a uid, with these above it where the uid alone would join strangers. */
#define TENANT_SERVICE (UINT64_C(1) << 63)
#define TENANT_CONTAINER (UINT64_C(1) << 62) /* one of root's, or a pod of them; the rest is a hash of its name */

static inline uid_t tenant_uid(const struct tenant *tenant)
{
    return tenant->id & TENANT_CONTAINER ? 0 : (uid_t)tenant->id;
}

uint64_t name_hash(const char *name);

/* A process whose exit matters. */
struct vigil {
    struct pidref pidref;
    int pidfd; /* -1 while none is watched */
    struct event exited;
};

struct tenancy {
    struct policy_lease lease; /* first, so that the policy's pointer is ours */
    struct server *server;
    struct account *account; /* NULL for a service */
    struct credentials who;
    uint8_t token[TOKEN_SIZE];
    char *note;
    uint64_t began_at; /* since 1970 */
    unsigned record;
    bool unsaved;

    struct vigil client, worker, power_keeper;
    uint64_t cgroup_id;
    uint64_t key; /* on another's behalf: the hash of the job's or container's id */
    bool gate_open;
    int worker_socket; /* the client's end, until it has been sent */
    bool socket_lost;  /* an earlier daemon died before it had sent that */
    struct event worker_report;
    struct pacing *pacing;     /* NULL unless its worker takes orders */
    struct power_report power; /* empty until the lock is in force */
    uint64_t locked_tick;
    bool power_overridden;
    char *power_failure;
    bool awaits_refresh, awaits_wipe;
    bool joined_others; /* it came to a GPU that other users had */

    struct event timer, look_timer;
    bool looking, look_again;
    uint64_t looked_at;

    LIST_HEAD(, peer) peers;
    char *notices[NOTICES_MAX];
    size_t notice_count;
    bool to_tell;
    uint64_t told_digest;

    TAILQ_ENTRY(tenancy) link, tell_link;
};

static inline struct tenancy *tenancy_of(const struct policy_lease *lease)
{
    return (struct tenancy *)lease;
}

/* tenancy.c. NULL when out of memory. */
struct tenancy *tenancy_new(struct server *server, enum lease_kind kind, const struct credentials *who,
                            const char *note);
void tenancy_free(struct tenancy *tenancy);
struct tenancy *tenancy_find(const struct server *server, uint64_t id);

/* Takes the tenant's name from its account. */
void tenancy_name(struct tenancy *tenancy);

/* Reads the tenant's limits from the configuration into the request. */
void tenancy_set_limits(struct tenancy *tenancy);

/* Gives it an id and puts it to the policy. On false it has been freed. */
bool tenancy_submit(struct tenancy *tenancy, struct refusal *refusal);
void tenancy_save(struct tenancy *tenancy);

/* These watch the process in the vigil's anchor; one that has already gone counts as exiting now. */
void tenancy_watch_client(struct tenancy *tenancy);
void tenancy_watch_worker(struct tenancy *tenancy);
void vigil_start(struct vigil *vigil, struct event_base *events, event_callback_fn on_exit, void *argument);
void vigil_stop(struct vigil *vigil);
bool vigil_is_over(const struct vigil *vigil);

/* Makes the peer's process the client. False when that has exited. */
bool tenancy_watch_peer(struct tenancy *tenancy, const struct peer *peer);

struct holder_filter holder_filter_of(const struct tenant *tenant, uint64_t newest_client);

/* vigil_check.c: after a restart, finds the vigils whose pid has gone to another process. */
void vigils_check(struct server *server);

/* tell.c */
void tenancy_attach(struct peer *peer, struct tenancy *tenancy);
void tenancy_detach(struct peer *peer);
void tenancy_changed(struct tenancy *tenancy);
void tenancy_tell_now(struct tenancy *tenancy);
void tenancies_tell(struct server *server);
void tenancy_notice(struct tenancy *tenancy, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* behalf.c */
bool tenancy_is_for(const struct tenancy *tenancy, uid_t asker, const char *key);
bool cgroup_has_other_tenancy(const struct tenancy *tenancy);

/* terminals.c: for a tenant with no connection to tell. */
void terminals_write(struct server *server, uid_t uid, const char *text);

/* access.c */
int tenancy_open_gate(struct tenancy *tenancy, struct error *error);
void tenancy_close_gate(struct tenancy *tenancy);

/* admission.c */
bool tenancy_is_only_booked(const struct tenancy *tenancy); /* no helper comes between its admission and its grant */
void tenancy_admit(struct tenancy *tenancy);
void tenancy_open(struct tenancy *tenancy);

/* worker.c: answers with policy_opened. */
void tenancy_start_worker(struct tenancy *tenancy);

/* pacing.c */
int pacing_make(struct tenancy *tenancy, int worker_ends[2]);
void pacing_resume(struct tenancy *tenancy);
void pacing_order(struct tenancy *tenancy);
void pacing_close(struct tenancy *tenancy);
void pacing_remove(const struct tenancy *tenancy);

/* power_lock.c */
void tenancy_lock(struct tenancy *tenancy);
void tenancy_unlock(struct tenancy *tenancy);
void tenancy_watch_power_keeper(struct tenancy *tenancy);
int tenancy_undo_power(const struct tenancy *tenancy, struct error *error); /* blocks */
void power_keepers_end_strays(const struct server *server); /* blocks; those whose leases' records are lost */

/* eviction.c */
void tenancy_evict(struct tenancy *tenancy);

/* usage.c */
void tenancy_look(struct tenancy *tenancy);
void tenancy_look_soon(struct tenancy *tenancy);
void tenancy_on_look_timer(evutil_socket_t fd, short what, void *tenancy);

/* Blocks. Returns 1 when processes have its devices open, and names them in `users` unless that is NULL. */
int tenancy_find_users(const struct tenancy *tenancy, struct proc_scan *proc_scan, struct error *users);
