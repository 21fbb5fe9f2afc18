/* SDMA queues that are DRM user queues, whose doorbell page another process can map. They run in the address space
 * that KFD has acquired, so they share its buffers, interrupts and faults. They cannot be paused. */
#pragma once

#include "daemon/worker/kfd/queue.h"

/* Gives a queue whose memory is ready to the driver, with a doorbell page that no queue has had. Destroy it after a
 * failure too. */
int direct_start(struct queue *queue, struct error *error);

/* Takes it off the hardware for good. */
int direct_halt(struct queue *queue);

void direct_drop_doorbell(struct queue *queue);

/* Sets `direct` for each GPU whose driver offers such queues and on which one works in a child process. It forks and
 * opens devices, so it comes before any thread, any queue and the sandbox. */
void direct_choose(struct kfd *kfd);
