/* Which processes have which DRM nodes open, as far as /proc shows. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct holding {
    pid_t pid;
    pid_t thread; /* through which it was seen */
    int fd;       /* -1 for a mapping */
    uint32_t minor;
    uint64_t client_id; /* the kernel's number for the open file, which only grows; 0 where it gives none */
};

/* Starts zeroed. One census can serve for many GPUs. */
struct census {
    bool has_descriptors, has_the_rest;
    struct holding *holdings;
    size_t count, capacity;
};

/* Each looks once. The first sees the main threads' descriptors. The second sees other threads' and the mappings, which
 * a process can make slow to read. */
int census_take_descriptors(struct census *census);
int census_take_the_rest(struct census *census);

/* It is still the same open file. */
bool holding_lasts(const struct holding *holding);

void census_free(struct census *census);
