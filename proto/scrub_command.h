/* Between gpuvaletd and `gpuvalet-worker OPTION GPU_ID`, which runs the scrub or one step of the canary and exits. It
 * receives the canary's pattern as one message of four bytes on descriptor 3. On descriptor 4 it reports the words that
 * it found, as three decimal numbers and then `thorough`, or why it failed. After an upgrade an older daemon starts a
 * newer worker. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sysexits.h>

enum scrub_command {
    SCRUB_CLEAN,
    SCRUB_CANARY_WRITE,
    SCRUB_CANARY_RENEW, /* searches, and writes it again */
    SCRUB_CANARY_SEARCH,
    SCRUB_PROBE_VRAM,    /* runs nothing; `thorough` says that the driver clears the VRAM that it hands out */
    SCRUB_PROBE_HANDLES, /* likewise; it says that no process can be given another's buffer for its own */
    SCRUB_COMMANDS
};

/* The exit statuses beside 0. */
enum {
    SCRUB_EXIT_UNSUPPORTED = EX_UNAVAILABLE, /* by this GPU, driver or build */
    SCRUB_EXIT_INCOMPLETE = EX_TEMPFAIL,     /* it did not reach all LDS and registers */
    SCRUB_EXIT_NO_MEMORY = EX_OSERR,         /* for now: others have the GPU's or the host's */
    SCRUB_EXIT_FAILED = EX_IOERR,
};

/* Counts of 32-bit words. */
struct scrub_counts {
    uint64_t lds, vectors, scalars;
    bool thorough; /* it reached everything; a control also found the pattern in at least half of each */
};

const char *scrub_option(enum scrub_command mode);

/* A random word that no ordinary leftover is likely to equal. */
int canary_new_pattern(uint32_t *pattern);
