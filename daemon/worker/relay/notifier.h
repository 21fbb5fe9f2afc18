/* A thread that turns a queue's interrupts into bytes on sockets, because a client cannot poll /dev/kfd. After a fault
 * or a reset it writes the cause to the doorbell page, wakes the client once more, and ends. */
#pragma once

#include "daemon/worker/kfd/queue.h"
#include "proto/ring/doorbell.h"

#include <pthread.h>

enum {
    NOTIFIER_SOCKETS = 2
};

/* Sockets, unlike eventfds, tell the client of our death. Unlike a pipe's, their two ends share no lock that the client
 * could keep, by reading into memory that it never supplies or by splicing into a full socket. */
struct notifier {
    const struct queue *queue;
    struct doorbell_page *page;
    int sockets[NOTIFIER_SOCKETS];
    int failure_fd; /* an eventfd that wakes the main thread, which stops the failed queue */
    atomic_bool stopping;
    atomic_bool failed;
    bool running;
    pthread_t thread;
};

/* `notifier` must not move until it is stopped. The caller owns `readers`. On failure nothing is left. */
int notifier_start(struct notifier *notifier, const struct queue *queue, struct doorbell_page *page, int failure_fd,
                   int readers[NOTIFIER_SOCKETS], struct error *error);

/* Tells the client that the queue has stopped for good. Any thread may call it; only the first cause is kept. */
void notifier_fail(struct notifier *notifier, int r, const struct error *cause);

/* Accepts a zeroed notifier. */
void notifier_stop(struct notifier *notifier);
