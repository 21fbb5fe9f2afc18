/* What the steps of `gpuvalet selftest` share. A step takes the state so far and returns an outcome; selftest.c lists
 * the steps in order and reports them. */
#pragma once

#include "client/ipc/connection.h"
#include "client/output/output.h"
#include "client/output/progress.h"

enum verdict {
    VERDICT_PASSED,
    VERDICT_FAILED,
    VERDICT_SKIPPED, /* it cannot be checked here */
};

struct outcome {
    enum verdict verdict;
    const char *detail;
    int error; /* a negative errno, where that decides the exit status */
};

#define PASSED(...) ((struct outcome){VERDICT_PASSED, format(__VA_ARGS__), 0})
#define FAILED(...) ((struct outcome){VERDICT_FAILED, format(__VA_ARGS__), 0})
#define SKIPPED(...) ((struct outcome){VERDICT_SKIPPED, format(__VA_ARGS__), 0})
#define CALL_FAILED(error) ((struct outcome){VERDICT_FAILED, format("%s", client_error()), (error)})

struct selftest {
    const char *wanted; /* -g, or NULL */

    /* Of the first lease's first device. */
    const char *id;
    const char *pci;
    const char *node;
    uint32_t render_minor;
    bool inside_reservation;
    bool kfd_cannot_export;
    uint64_t canary_runs;   /* before the selftest asked for one */
    const Wire__Wipe *wipe; /* in `status`; NULL unless the hand-over with the canary wiped */

    struct gpuvalet_lease *lease;
    struct reply status;
    const Wire__Unit *device; /* in `status` */

    struct gpuvalet_queue *queue;
    struct gpuvalet_buffer *upload, *vram, *download;
    uint32_t *sent, *received;
};

/* Asks the daemon afresh for `status` and `device`. */
int selftest_refresh(struct selftest *test);

/* Sets `device` from `status`. */
int selftest_find_device(struct selftest *test);
