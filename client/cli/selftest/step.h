/* `gpuvalet selftest`. selftest.c runs and reports the steps; the other files hold them. */
#pragma once

#include "client/ipc/connection.h"
#include "client/output/output.h"

enum verdict {
    VERDICT_PASSED,
    VERDICT_FAILED,
    VERDICT_SKIPPED, /* it cannot be checked here */
};

struct outcome {
    enum verdict verdict;
    const char *detail;
    int error; /* the library's, where that decides the exit status */
};

#define PASSED(...) ((struct outcome){VERDICT_PASSED, format(__VA_ARGS__), 0})
#define FAILED(...) ((struct outcome){VERDICT_FAILED, format(__VA_ARGS__), 0})
#define SKIPPED(...) ((struct outcome){VERDICT_SKIPPED, format(__VA_ARGS__), 0})
#define CALL_FAILED(error) ((struct outcome){VERDICT_FAILED, format("%s", gpuvalet_error()), (error)})

struct selftest {
    const char *wanted; /* -g, or NULL */

    /* Of the first lease's first unit. */
    const char *id;
    const char *pci;
    const char *node;
    uint32_t render_minor;
    bool inside_reservation;
    bool kfd_cannot_export;
    uint64_t canary_runs;   /* before it asked for one */
    const Wire__Wipe *wipe; /* in `status`; NULL unless the hand-over with the canary wiped */

    struct gpuvalet_lease *lease;
    struct reply status;
    const Wire__Unit *unit; /* in `status` */

    struct gpuvalet_queue *queue;
    struct gpuvalet_buffer *upload, *vram, *download;
    uint32_t *sent, *received;
};

/* Asks the daemon afresh for `status` and `unit`. */
int selftest_refresh(struct selftest *test);

struct outcome selftest_daemon(struct selftest *test);
struct outcome selftest_native_lease(struct selftest *test);
struct outcome selftest_brokered_lease(struct selftest *test);
struct outcome selftest_hand_over(struct selftest *test);
struct outcome selftest_hand_over_with_canary(struct selftest *test);
struct outcome selftest_canary_control(struct selftest *test);
struct outcome selftest_canary(struct selftest *test);
struct outcome selftest_clean(struct selftest *test);

struct outcome selftest_discovery(struct selftest *test);
struct outcome selftest_gate_opens(struct selftest *test);
struct outcome selftest_gate_refuses(struct selftest *test);
struct outcome selftest_power(struct selftest *test);
struct outcome selftest_isolation(struct selftest *test);

struct outcome selftest_memory(struct selftest *test);
struct outcome selftest_fill(struct selftest *test);
struct outcome selftest_copy(struct selftest *test);
