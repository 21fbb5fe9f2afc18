/* Between gpuvaletd and `gpuvalet-worker OPTION GPU_ID`, which runs the scrub or one step of the canary and exits. It
 * receives the canary's pattern as one message of four bytes on descriptor 3. On descriptor 4 it reports the words that
 * it found, as three decimal numbers and then `thorough`, or why it failed. After an upgrade an older daemon starts a
 * newer worker. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sysexits.h>

enum sweep_mode {
    SWEEP_SCRUB,
    SWEEP_CANARY_WRITE,
    SWEEP_CANARY_RENEW, /* searches, and writes it again */
    SWEEP_CANARY_SEARCH,
    SWEEP_PROBE_VRAM,    /* runs nothing; `thorough` says that the driver clears the VRAM that it hands out */
    SWEEP_PROBE_HANDLES, /* likewise; it says that no process can be given another's buffer for its own */
    SWEEP_MODES
};

/* The exit statuses beside 0. */
enum {
    SWEEP_EXIT_UNSUPPORTED = EX_UNAVAILABLE, /* by this GPU, driver or build */
    SWEEP_EXIT_INCOMPLETE = EX_TEMPFAIL,     /* it did not reach all LDS and registers */
    SWEEP_EXIT_NO_MEMORY = EX_OSERR,         /* for now: others have the GPU's or the host's */
    SWEEP_EXIT_FAILED = EX_IOERR,
};

/* Counts of 32-bit words. */
struct sweep_words {
    uint64_t lds, vectors, scalars;
    bool thorough; /* it reached everything; a control also found the pattern in at least half of each */
};

const char *sweep_option(enum sweep_mode mode);

/* A random word that no ordinary leftover is likely to equal. */
int sweep_new_pattern(uint32_t *pattern);
