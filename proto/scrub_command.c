#include "proto/scrub_command.h"

#include <errno.h>
#include <sys/random.h>

const char *scrub_option(enum scrub_command mode)
{
    static const char *const options[SCRUB_COMMANDS] = {
        [SCRUB_CLEAN] = "--scrub",
        [SCRUB_CANARY_WRITE] = "--canary-write",
        [SCRUB_CANARY_RENEW] = "--canary-renew",
        [SCRUB_CANARY_SEARCH] = "--canary-search",
        [SCRUB_PROBE_VRAM] = "--probe-vram",
        [SCRUB_PROBE_HANDLES] = "--probe-handles",
    };

    return options[mode];
}

/* Odd and far from zero, also when negated: so it is no address, count or mask. */
int canary_new_pattern(uint32_t *pattern)
{
    if (getrandom(pattern, sizeof(*pattern), 0) < 0)
        return -errno;
    *pattern = (*pattern & 0x0fffffff) | 0xa0000001;
    return 0;
}
