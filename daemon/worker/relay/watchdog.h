/* Detects a queue that has work and makes no progress. It polls only while a queue has work; the relay wakes it at the
 * first ring. A direct doorbell wakes nobody, so its queue is checked at least once a second. A client can forge the
 * pointers that it reads, but that only keeps the client's own hung queues running. */
#pragma once

#include "daemon/worker/kfd/queue.h"

enum {
    WATCHDOG_DEFAULT_MS = 30000
};

struct watchdog {
    int wake_fd;
    uint64_t limit_ms; /* UINT64_MAX for none */
};

/* One queue, as the watchdog last saw it. Start with zeros. */
struct progress {
    atomic_bool watched; /* while it is not, a ring must wake the watchdog */
    bool had_work;
    uint64_t read, completed;
    uint64_t since_ms;
};

struct queue_sample {
    uint64_t read, completed;
    bool has_work;
};

struct queue_sample queue_take_sample(const struct queue *queue);

int watchdog_open(struct watchdog *watchdog, struct error *error);

/* From any thread, after a doorbell. It makes a system call only when the queue was idle. */
void watchdog_doorbell_rung(const struct watchdog *watchdog, struct progress *progress);

/* -EDEADLK once the queue has stood still for the limit. Otherwise lowers `timeout_ms`, where -1 is none, to when it
 * must be called again. */
int watchdog_check(const struct watchdog *watchdog, struct progress *progress, const struct queue *queue,
                   uint64_t now_ms, int *timeout_ms, struct error *error);

/* Returns 1 when `fd` is readable. Returns 0 when the queues should be checked: on a wake-up, at the timeout, or when
 * `other_fd` is readable. */
int watchdog_sleep(const struct watchdog *watchdog, int fd, int other_fd, int timeout_ms);
