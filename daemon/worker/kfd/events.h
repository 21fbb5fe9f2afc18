/* KFD's events: the interrupts that a queue raises, and notice of a memory fault or a GPU reset. Any thread may wait,
 * but each signal event has only one waiter. A fault or a reset is permanent, and ends every later wait too. */
#pragma once

#include "daemon/worker/kfd/kfd.h"

#define EVENT_FOREVER UINT32_MAX

struct signal_event {
    uint32_t id; /* never 0 */
    uint64_t mailbox_address;
};

/* Once, after kfd_acquire_gpus. */
int events_open(struct kfd *kfd, struct error *error);

int event_create(struct kfd *kfd, struct signal_event *event, struct error *error);
void event_set(const struct kfd *kfd, const struct signal_event *event);
void event_destroy(const struct kfd *kfd, struct signal_event *event);

/* Returns 0 if the event was set since the last wait, or -ETIMEDOUT. After a fault it returns -EFAULT, and after a
 * reset -EIO, with the cause. */
int event_wait(const struct kfd *kfd, const struct signal_event *event, uint32_t timeout_ms, struct error *error);

/* The page at which the GPU faulted, or 0. */
uint64_t events_fault_address(const struct kfd *kfd);

/* Without waiting: 0, or the error that event_wait gives after a fault or a reset. */
int events_check(const struct kfd *kfd, struct error *error);
