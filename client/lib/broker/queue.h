/* gpuvalet_queue: a ring that this process shares with the GPU, and its doorbell. queue_new.c creates and frees
 * it; queue_work.c and queue_compute.c write packets, and queue_wait.c waits for them. Work calls the worker only for
 * more scratch memory, and at the first wait for another queue. */
#pragma once

#include "client/lib/broker/broker.h"
#include "client/lib/broker/direct_doorbell.h"
#include "proto/ring/aql.h"
#include "proto/ring/doorbell.h"
#include "proto/ring/sdma.h"

enum {
    /* A full ring is polled: the read pointer can trail the interrupt, and a program's own packets raise none. */
    ROOM_RECHECK_MS = 2,
    DEPENDENCIES_KEPT = 32,
};

struct gpuvalet_queue {
    struct lease_resource resource;
    struct gpuvalet_lease *lease;
    LIST_ENTRY(gpuvalet_queue) entry; /* in the lease's list for as long as the worker may run it */
    size_t gpu;
    uint64_t id;
    enum gpuvalet_engine engine;
    char target[16];
    struct doorbell_page *doorbell;
    struct direct_doorbell direct;
    int kick;
    int completion; /* for the program to poll */
    int wake;       /* for the thread that waits inside the library */

    pthread_mutex_t submit_lock;
    struct sdma_ring ring;         /* for GPUVALET_SDMA */
    struct aql_ring aql;           /* for GPUVALET_AQL */
    uint64_t code_loads;           /* the lease's count when this queue last invalidated the instruction cache */
    _Atomic uint64_t scratch_size; /* for each wave, as reserved */
    uint64_t dependencies[DEPENDENCIES_KEPT]; /* the last queues that the worker was told this one waits for */
    size_t dependency_count;
    struct aql_kernel await_kernel;
    bool timed;
    struct gpuvalet_buffer *times;
    struct queue_timing *_Atomic timing; /* set once */
    _Atomic uint64_t own_packets_end;    /* the write pointer at the last gpuvalet_queue_doorbell() */
    atomic_bool nonblocking;
    uint64_t stalled_at; /* for retire.c, under broker.lock */

    /* Of the threads that wait, one watches the descriptor and the others wait for it to come back. */
    pthread_mutex_t wait_lock;
    LIST_HEAD(, lease_sleeper) followers;
    bool watched;
};

static inline int queue_ring_doorbell(struct gpuvalet_queue *queue, uint64_t value)
{
    if (queue->direct.page) {
        direct_doorbell_ring(&queue->direct, value);
        return 0;
    }
    atomic_store_explicit(&queue->doorbell->skip_hdp_flush, !atomic_load(&queue->lease->broker.vram_exposed),
                          memory_order_relaxed);
    int r = doorbell_ring(queue->doorbell, queue->kick, value);
    return r < 0 ? client_fail(r, "cannot wake the worker's relay: %m") : 0;
}

/* The last ticket given out, and the last that is done. */
static inline uint64_t queue_submitted(const struct gpuvalet_queue *queue)
{
    return atomic_load(queue->engine == GPUVALET_AQL ? &queue->aql.submitted : &queue->ring.submitted);
}

static inline uint64_t queue_completed(const struct gpuvalet_queue *queue)
{
    return queue->engine == GPUVALET_AQL ? aql_completed(&queue->aql) : sdma_completed(&queue->ring);
}

static inline uint64_t queue_read_pointer(const struct gpuvalet_queue *queue)
{
    return atomic_load(queue->engine == GPUVALET_AQL ? &queue->aql.pointers->read : &queue->ring.pointers->read);
}
