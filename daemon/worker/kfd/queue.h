/* A hardware queue of this process: SDMA, or AQL when compute_queue.h made it. An SDMA queue with a direct doorbell is
 * a DRM user queue, whose doorbell page another process can map. It runs in the address space that KFD has acquired, so
 * it shares KFD's buffers, interrupts and faults, but it cannot be paused. */
#pragma once

#include "daemon/worker/kfd/events.h"
#include "daemon/worker/kfd/memory.h"
#include "proto/ring/aql.h"
#include "proto/ring/doorbell.h"
#include "proto/ring/sdma.h"

struct queue {
    struct kfd_gpu *gpu;
    struct memory ring_memory;
    struct memory pointers_memory;
    struct signal_event event;
    struct sdma_ring ring; /* SDMA only */
    struct aql_ring aql;   /* AQL only, like the next three */
    struct memory arguments_memory;
    struct memory eop_memory;
    struct memory save_area;
    uint32_t doorbell_handle; /* 0 unless the doorbell is direct; such a queue has a save area too */
    bool created;
    uint32_t id;
    volatile uint64_t *doorbell;
};

/* On failure nothing is left to destroy. */
int queue_create(struct queue *queue, struct kfd_gpu *gpu, uint32_t ring_size, struct error *error);
int queue_create_direct(struct queue *queue, struct kfd_gpu *gpu, uint32_t ring_size, struct error *error);

/* Fills in the rest of `create` and gives the queue to the driver. Destroy it after a failure too. */
struct kfd_ioctl_create_queue_args;
int queue_start(struct queue *queue, struct kfd_ioctl_create_queue_args *create, struct error *error);

/* Pauses or resumes the queue. After a successful pause it is off the hardware; work submitted meanwhile runs on
 * resume. */
int queue_set_running(struct queue *queue, bool running, struct error *error);

/* Runs a job and waits for it. Only for a queue that no client has: it trusts the ring's pointers. */
int queue_run(struct queue *queue, struct sdma_job job, struct error *error);

/* Waits until a ticket has completed. Likewise only for a queue that no client has. */
int queue_wait(struct queue *queue, uint64_t ticket, struct error *error);

/* Removes a KFD queue from the driver for good, but keeps its memory. */
int queue_remove(struct queue *queue);

/* The same for a queue with a direct doorbell. */
int queue_remove_direct(struct queue *queue);

/* Accepts a zeroed queue. After an error the queue may still be on the hardware. */
int queue_destroy(struct queue *queue);

static inline void hardware_doorbell_write(volatile uint64_t *doorbell, uint64_t value)
{
    doorbell_barrier();
    __atomic_store_n(doorbell, value, __ATOMIC_RELEASE);
}
