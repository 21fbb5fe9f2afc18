#include "proto/scrub_command.h"

#include <errno.h>
#include <sys/random.h>

/* Odd and far from zero, also when negated: so it is no address, count or mask. */
int canary_new_pattern(uint32_t *pattern)
{
    if (getrandom(pattern, sizeof(*pattern), 0) < 0)
        return -errno;
    *pattern = (*pattern & 0x0fffffff) | 0xa0000001;
    return 0;
}
