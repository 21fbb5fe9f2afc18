/* A lease from the inside. lease.c has its life and the calls that wait, link.c keeps it attached to the daemon, and
 * news.c records what the daemon says of it. */
#pragma once

#include "client/ipc/connection.h"
#include "client/lib/broker/broker.h"

#include <pthread.h>
#include <sys/queue.h>

enum {
    LEASE_TOKEN_MAX = 64,
    LEASE_NOTICES_MAX = 32
};

/* All that it takes to attach to a lease. */
struct lease_key {
    uint64_t id;
    size_t token_size;
    uint8_t token[LEASE_TOKEN_MAX];
};

enum link_state {
    LINK_DOWN, /* until retry_timer fires, or for good once the lease has ended */
    LINK_GREETING,
    LINK_ATTACHING,
    LINK_IDLE,
    LINK_CALLING
};

/* A thread's request. It is sent again after a reconnection, so it must be one that can be repeated. */
struct lease_call {
    Wire__Request *request;
    bool sent, answered;
    int result;
    char message[ERROR_TEXT_SIZE];
};

/* A thread that sleeps on the socket, and must wake when another has read from it. */
struct lease_sleeper {
    LIST_ENTRY(lease_sleeper) entry;
    int wake;
};

struct gpuvalet_lease {
    /* Fixed once the handle is given out. */
    pid_t owner;
    char *path;
    struct lease_key key;
    uint64_t give_up_at; /* on waiting for a daemon that stays away */
    int poller;          /* the caller's descriptor: an epoll of the socket and the next two */
    int retry_timer;
    int news; /* set when a call other than dispatch has taken something in */

    struct broker broker; /* has locks of its own */

    pthread_mutex_t lock; /* guards the rest; never held while sleeping */
    LIST_HEAD(, lease_sleeper) sleepers;
    struct connection connection;
    enum link_state link;
    unsigned retry_ms;
    struct lease_call *call;

    enum gpuvalet_state state;
    uint32_t place;
    uint64_t expires_at;
    const Wire__Lease *grant; /* the first message that said ACTIVE, in grant_arena */
    struct arena grant_arena;
    int worker_socket;
    size_t notice_count;
    char *notices[LEASE_NOTICES_MAX];
    enum gpuvalet_cause cause;
    Wire__Lease__Cause told_cause; /* 0 where the end was not the daemon's news */
    int end_error;
    char reason[ERROR_TEXT_SIZE];
};

/* gpuvalet_lease_start(), for any kind of lease. */
int lease_start(Wire__Acquire *acquire, struct gpuvalet_lease **lease);

/* Follows an active lease that another process took, on its socket (which this consumes) or, with -1, a new one. */
int lease_adopt(const struct lease_key *key, int socket, struct gpuvalet_lease **lease);

/* Frees the handle and leaves the lease alone. */
void lease_abandon(struct gpuvalet_lease *lease);

/* The socket of an active brokered lease's worker, which stays the lease's, or a negative errno with a message. */
int lease_worker_socket(struct gpuvalet_lease *lease);

/* Sleeps until `fd`, which may be -1, is readable, the daemon has news, or the deadline. Fails if the lease had ended.
 */
int lease_sleep(struct gpuvalet_lease *lease, int fd, uint64_t deadline);

/* The rest need the lock. */

/* Carries on with the lease's open, idle connection, or starts to make one. */
void link_begin(struct gpuvalet_lease *lease);
/* Does all that can be done without waiting. */
void link_advance(struct gpuvalet_lease *lease);
void link_close(struct gpuvalet_lease *lease);

/* May take the reply's memory and descriptors. */
void news_take(struct gpuvalet_lease *lease, struct reply *reply);
void news_end(struct gpuvalet_lease *lease, enum gpuvalet_cause cause, int error, const char *reason);
void news_wake_sleepers(struct gpuvalet_lease *lease);
