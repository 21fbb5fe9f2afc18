/* Creates AQL queues, which run kernels, with the save area that preemption needs. The result is a `struct queue`,
 * which queue.h pauses and destroys. */
#pragma once

#include "daemon/worker/kfd/queue.h"

/* 0, or -EOPNOTSUPP with the reason why this GPU can have no compute queue. */
int compute_queue_possible(const struct kfd_gpu *gpu, struct error *error);

/* The bytes of GTT that a compute queue takes besides its ring and its pointers. */
uint64_t compute_queue_extra_size(const struct kfd_gpu *gpu);

/* On failure nothing is left to destroy. */
int compute_queue_create(struct queue *queue, struct kfd_gpu *gpu, uint32_t ring_size, struct error *error);

/* 0, or -ENOEXEC once a bad packet or a wave's exception has stopped the queue. The driver then also sets the queue's
 * event. For an SDMA queue it is always 0. */
int compute_queue_check(const struct queue *queue, struct error *error);
