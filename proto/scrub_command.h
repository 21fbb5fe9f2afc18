/* What a worker can be asked to do for cleaning, and what it finds. Each command takes a new worker (worker_start.h).
 * Three failures have a meaning: -EOPNOTSUPP, this GPU or driver cannot run it; -EAGAIN, the scrub did not reach all
 * LDS and registers; -ENOMEM, others have the GPU's or the host's memory for now. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum scrub_command {
    SCRUB_CLEAN,
    SCRUB_CANARY_WRITE,
    SCRUB_CANARY_RENEW, /* searches for the pattern, and writes it again */
    SCRUB_CANARY_SEARCH,
    SCRUB_PROBE_VRAM,    /* runs nothing; `thorough` says that the driver clears the VRAM that it hands out */
    SCRUB_PROBE_HANDLES, /* likewise; it says that no process can be given another's buffer for its own */
    SCRUB_COMMANDS
};

/* Counts of 32-bit words. */
struct scrub_counts {
    uint64_t lds, vectors, scalars;
    bool thorough; /* it reached everything; SCRUB_CANARY_RENEW also found at least half of each */
};

/* A random word that no ordinary leftover is likely to equal. */
int canary_new_pattern(uint32_t *pattern);
