/* A thread that copies each value that a client writes to its doorbell page to the hardware's doorbell, which only this
 * process can map. It spins briefly after a ring, and otherwise sleeps until the client writes to `kick_fd`. */
#pragma once

#include "common/base/error.h"
#include "daemon/worker/kfd/kfd.h"
#include "daemon/worker/relay/watchdog.h"
#include "proto/ring/doorbell.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>

struct relay {
    struct doorbell_page *page;
    int page_fd; /* sealed, so that the client cannot shrink it under us */
    int kick_fd;
    int stop_fd;
    int epoll_fd;
    volatile uint64_t *doorbell;
    /* Optional; set them before anyone can ring. Atomic, as a sanitizer cannot see that order through a client. */
    const struct kfd_gpu *_Atomic gpu; /* whose HDP is flushed */
    const struct watchdog *_Atomic watchdog;
    struct progress *_Atomic progress;
    struct robust_list_head robust_list; /* of the thread, with one entry */
    struct robust_list robust_entry;
    sem_t started;
    atomic_bool stopping;
    bool running;
    pthread_t thread;
};

/* `relay` must not move until it is stopped. On failure nothing is left to stop. */
int relay_start(struct relay *relay, volatile uint64_t *doorbell, struct error *error);

/* Accepts a zeroed relay. */
void relay_stop(struct relay *relay);
