/* The brokered side of a lease: calls to its worker, and the buffers and queues that came from it. */
#pragma once

#include "client/ipc/error.h"
#include "client/lib/broker/direct_doorbell.h"
#include "proto/message.h"
#include "proto/ring/aql.h"
#include "proto/ring/doorbell.h"
#include "proto/ring/sdma.h"
#include "proto/worker.pb-c.h"

#include <pthread.h>
#include <sys/queue.h>

enum {
    /* The read pointer can trail the interrupt, and a program's own packets raise none. */
    ROOM_RECHECK_MS = 2
};

/* Made at the first read or write of VRAM. */
struct staging {
    pthread_mutex_t lock;
    struct gpuvalet_buffer *buffer;
    struct gpuvalet_queue *queue;
};

struct broker {
    pthread_mutex_t call_lock; /* from a request to its reply */
    pthread_mutex_t lock;      /* guards the lists and the buffers' mappings */
    LIST_HEAD(, gpuvalet_buffer) buffers;
    LIST_HEAD(, gpuvalet_queue) queues;
    LIST_HEAD(, gpuvalet_code) codes;
    _Atomic uint64_t code_loads;
    struct staging staging;
};

#define BROKER_INIT                                                                \
    {                                                                              \
        .call_lock = PTHREAD_MUTEX_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER, \
        .staging.lock = PTHREAD_MUTEX_INITIALIZER                                  \
    }

struct gpuvalet_buffer {
    LIST_ENTRY(gpuvalet_buffer) entry;
    struct gpuvalet_lease *lease;
    size_t gpu;
    enum gpuvalet_memory memory;
    uint64_t id;
    uint64_t address;
    uint64_t size;                /* as asked for */
    uint64_t whole_size;          /* of a mapping */
    _Atomic uint64_t shared_with; /* a bit for each other GPU that reaches this VRAM */
    bool mappable;
    int dmabuf; /* or memfd */
    void *bytes;
};

struct gpuvalet_code {
    LIST_ENTRY(gpuvalet_code) entry;
    struct gpuvalet_lease *lease;
    size_t gpu;
    uint64_t id;
    LIST_HEAD(, gpuvalet_kernel) kernels; /* those that were asked for */
};

struct gpuvalet_kernel {
    LIST_ENTRY(gpuvalet_kernel) entry;
    struct gpuvalet_code *code;
    struct aql_kernel aql;
    char name[];
};

struct gpuvalet_queue {
    LIST_ENTRY(gpuvalet_queue) entry;
    struct gpuvalet_lease *lease;
    size_t gpu;
    uint64_t id;
    enum gpuvalet_engine engine;
    char target[16];
    struct doorbell_page *doorbell;
    struct direct_doorbell direct;
    int kick;
    int completion; /* the caller's */
    int wake;       /* the watcher's */

    pthread_mutex_t submit_lock;
    struct sdma_ring ring; /* the engine's is used */
    struct aql_ring aql;
    uint64_t code_loads; /* the broker's, when the GPU was last told to forget code */

    /* Of the threads that wait, one watches the descriptor and the others wait for it to come back. */
    pthread_mutex_t wait_lock;
    pthread_cond_t watch_over;
    bool watched;
};

/* Start with {0}; worker_reply_free() it whatever happened. */
struct worker_reply {
    struct arena arena;
    Worker__Reply *message;
    struct frame_fds fds;
};

/* A refusal is a failure. */
int broker_call(struct gpuvalet_lease *lease, const Worker__Request *request, struct worker_reply *reply);
int broker_call_with(struct gpuvalet_lease *lease, const Worker__Request *request, const struct frame_fds *fds,
                     struct worker_reply *reply);

/* For a request whose failure nobody could act on. It leaves gpuvalet_error() alone. */
void broker_tell(struct gpuvalet_lease *lease, const Worker__Request *request);

int worker_reply_take_fd(struct worker_reply *reply, size_t index);
void worker_reply_free(struct worker_reply *reply);

/* Fails because the worker has gone, with the daemon's reason if that comes by the deadline or very soon. */
int broker_fail_gone(struct gpuvalet_lease *lease, uint64_t deadline);

/* Each frees this process's side without a word to the worker and without a lock, so a forked child may. */
void broker_abandon(struct broker *broker);
void buffer_abandon(struct gpuvalet_buffer *buffer);
void code_abandon(struct gpuvalet_code *code);
void queue_abandon(struct gpuvalet_queue *queue);

int buffer_new_host(struct gpuvalet_lease *lease, uint64_t size, struct gpuvalet_buffer **buffer);

/* As mmap() would, but at a multiple of 2 MiB. */
void *buffer_map_host(const struct gpuvalet_buffer *buffer);

/* The failure that stopped the queue, or 0. It makes no system call. */
int queue_check(const struct gpuvalet_queue *queue);

/* -ETIMEDOUT comes without a message. */
int queue_await(struct gpuvalet_queue *queue, uint64_t ticket, uint64_t deadline);

int queue_ring_doorbell(struct gpuvalet_queue *queue, uint64_t value);

/* gpuvalet_queue_submit() and gpuvalet_queue_doorbell() for AQL. */
int compute_submit(struct gpuvalet_queue *queue, const void *packets, size_t size, uint64_t *ticket);
int compute_doorbell(struct gpuvalet_queue *queue, uint64_t write_pointer);
