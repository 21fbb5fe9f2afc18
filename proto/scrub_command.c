#include "proto/scrub_command.h"

#include <errno.h>
#include <sys/random.h>

const char *sweep_option(enum sweep_mode mode)
{
    static const char *const options[SWEEP_MODES] = {
        [SWEEP_SCRUB] = "--scrub",
        [SWEEP_CANARY_WRITE] = "--canary-write",
        [SWEEP_CANARY_RENEW] = "--canary-renew",
        [SWEEP_CANARY_SEARCH] = "--canary-search",
        [SWEEP_PROBE_VRAM] = "--probe-vram",
        [SWEEP_PROBE_HANDLES] = "--probe-handles",
    };

    return options[mode];
}

/* Odd and far from zero, also when negated: so it is no address, count or mask. */
int sweep_new_pattern(uint32_t *pattern)
{
    if (getrandom(pattern, sizeof(*pattern), 0) < 0)
        return -errno;
    *pattern = (*pattern & 0x0fffffff) | 0xa0000001;
    return 0;
}
