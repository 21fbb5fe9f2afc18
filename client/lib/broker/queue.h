/* gpuvalet_queue: a ring that this process shares with the GPU, and its doorbell. queue.c creates and frees it;
 * queue_work.c and queue_compute.c write packets, and queue_wait.c waits for them. Work makes no call to the worker. */
#pragma once

#include "client/lib/broker/broker.h"
#include "client/lib/broker/direct_doorbell.h"
#include "proto/ring/aql.h"
#include "proto/ring/doorbell.h"
#include "proto/ring/sdma.h"

enum {
    /* A full ring is polled: the read pointer can trail the interrupt, and a program's own packets raise none. */
    ROOM_RECHECK_MS = 2
};

struct gpuvalet_queue {
    struct lease_resource resource;
    struct gpuvalet_lease *lease;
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
    struct sdma_ring ring; /* for GPUVALET_SDMA */
    struct aql_ring aql;   /* for GPUVALET_AQL */
    uint64_t code_loads;   /* the lease's count when this queue last invalidated the instruction cache */

    /* Of the threads that wait, one watches the descriptor and the others wait for it to come back. */
    pthread_mutex_t wait_lock;
    pthread_cond_t watch_over;
    bool watched;
};

int queue_ring_doorbell(struct gpuvalet_queue *queue, uint64_t value);
