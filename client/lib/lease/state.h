/* A lease as this process knows it, and how the daemon's events change that. Only the library sees this struct.
 * The functions here need the lease's lock. */
#pragma once

#include "client/ipc/reconnect.h"
#include "client/lib/include/gpuvalet.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

enum {
    LEASE_TOKEN_MAX = 64,
    LEASE_NOTICES_MAX = 32,
    HANDLE_SIZES = 8
};

/* All that it takes to attach to a lease. */
struct lease_key {
    uint64_t id;
    size_t token_size;
    uint8_t token[LEASE_TOKEN_MAX];
};

enum link_state {
    LINK_DOWN, /* until the reconnect timer fires, or for good once the lease has ended */
    LINK_GREETING,
    LINK_ATTACHING,
    LINK_IDLE,
    LINK_CALLING
};

/* A thread's request. It is sent again after a reconnection, unless it cannot be repeated. */
struct lease_call {
    Wire__Request *request;
    bool only_once, sent, answered;
    int result;
    char message[ERROR_TEXT_SIZE];
};

/* A thread that sleeps on the socket, and must wake when another has read from it. */
struct lease_sleeper {
    LIST_ENTRY(lease_sleeper) entry;
    int wake;
};

/* Something of the broker's that is freed with its lease at the latest. See resources.h. */
struct lease_resource {
    LIST_ENTRY(lease_resource) entry;
    void *object;
    void (*abandon)(void *object); /* sends nothing, so a forked child may call it */
};

struct handles {
    struct handle_chunk *newest;
    size_t count; /* given out and not freed */
    struct {
        size_t size;
        void *first;
    } freed[HANDLE_SIZES];
};

/* What a brokered lease keeps for the code in ../broker. */
struct lease_broker {
    pthread_mutex_t call_lock; /* from a request to the worker until its reply, and during a restart */
    pthread_mutex_t move_lock; /* while a buffer leaves its pool, or gets its descriptor */
    unsigned frees_under_way;  /* resources.c guards these two */
    bool abandoning;

    /* Guards the handles and lists here, the pools, the buffers' mappings and the lists of kernels. It is never held
     * while sleeping. */
    pthread_mutex_t lock;
    struct handles handles;
    LIST_HEAD(, lease_resource) resources;
    LIST_HEAD(, gpuvalet_queue) queues;
    LIST_HEAD(, pool) pools;
    TAILQ_HEAD(, retired) retired; /* the oldest first */

    atomic_size_t own_buffers; /* those that the worker knows */
    _Atomic uint64_t code_loads;
    atomic_bool vram_exposed; /* to writes over PCIe: some has been mapped, exported, imported or shared */
    struct staging {          /* made at the first read or write of VRAM */
        pthread_mutex_t lock;
        struct gpuvalet_buffer *buffer;
        struct gpuvalet_queue *queue;
    } staging;
};

struct gpuvalet_lease {
    /* Fixed once the handle is given out. */
    pid_t owner;
    struct lease_key key;
    uint64_t give_up_at; /* when a waiting lease stops waiting for an absent daemon */
    int event_fd;        /* in the caller's epoll; set when an event was taken in, until the next dispatch */

    LIST_ENTRY(gpuvalet_lease) entry; /* among the process's leases */
    bool inherited;                   /* set in a forked child, before it runs */
    atomic_bool ended, interruptible;

    struct lease_broker broker; /* has locks of its own */

    pthread_mutex_t lock; /* guards the rest; never held while sleeping */
    LIST_HEAD(, lease_sleeper) sleepers;
    struct reconnect daemon; /* its poller is the descriptor that the caller gets, and never changes */
    enum link_state link;
    struct lease_call *call;

    enum gpuvalet_state state;
    uint32_t position;
    char *waits_for; /* set once */
    uint64_t expires_at;
    const Wire__Lease *grant; /* the first message that said ACTIVE, in grant_arena */
    struct arena grant_arena;
    int worker_socket;
    size_t notice_count;
    char *notices[LEASE_NOTICES_MAX];
    enum gpuvalet_cause cause;
    Wire__Lease__Cause daemon_cause; /* 0 unless the daemon reported the end */
    int end_error;
    char reason[ERROR_TEXT_SIZE];
};

/* Applies what the message says of this lease. It may take the reply's memory and descriptors. */
void state_apply(struct gpuvalet_lease *lease, struct reply *reply);

/* Only the first end counts. */
void state_end(struct gpuvalet_lease *lease, enum gpuvalet_cause cause, int error, const char *reason);

void state_wake_sleepers(struct gpuvalet_lease *lease);
