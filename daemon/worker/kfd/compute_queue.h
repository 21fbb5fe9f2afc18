/* An AQL queue of this process. queue.h pauses, waits for and destroys it. */
#pragma once

#include "daemon/worker/kfd/queue.h"

/* 0, or why this GPU can have none. */
int compute_queue_possible(const struct kfd_gpu *gpu, struct error *error);

/* The GTT memory that one takes beside its ring and its pointers. */
uint64_t compute_queue_extra_size(const struct kfd_gpu *gpu);

/* On failure nothing is left to destroy. */
int compute_queue_create(struct queue *queue, struct kfd_gpu *gpu, uint32_t ring_size, struct error *error);

/* 0, or -ENOEXEC once a packet or a wave has stopped the queue. That also sets the queue's event. Accepts any queue. */
int compute_queue_check(const struct queue *queue, struct error *error);
