/* What the driver's RAS files say of a GPU's memory: its error counts and its retired pages.
 *
 * Reading the error counts asks the hardware and clears its counters, but the driver adds them to totals of its own,
 * so readers take nothing from each other. It takes no runtime-PM reference: it neither wakes a GPU nor puts its sleep
 * off, and on a sleeping GPU it would read dead registers. */
#pragma once

#include "common/probe/gpu.h"

enum count_state {
    COUNT_ABSENT, /* the driver keeps no such count for this GPU */
    COUNT_UNREADABLE,
    COUNT_KNOWN,
};

struct memory_health {
    bool read;     /* or the rest is zero */
    uint64_t load; /* within a boot, differs each time that the driver takes the GPU; 0 when unknown */

    /* Since that load. A deferred error is an uncorrectable one whose data is poisoned, to fail whoever reads it. */
    enum count_state errors;
    uint64_t uncorrectable, deferred, correctable;

    /* Over the GPU's life, from its EEPROM. Those that the driver has yet to take out of use count too. */
    enum count_state pages;
    uint64_t retired_pages;

    char failure[120]; /* why a count is unreadable */
};

/* Fills in which counts the GPU has. It reads no hardware. */
void memory_health_fill(const char *root, struct gpu *gpu);

/* The GPU must be awake. */
void memory_health_read(const char *root, const struct gpu *gpu, struct memory_health *health);

/* The same, but leaves a sleeping GPU unread. */
void memory_health_read_if_awake(const char *root, const struct gpu *gpu, struct memory_health *health);

static inline bool gpu_has_memory_health(const struct gpu *gpu)
{
    return gpu && (gpu->counts_errors || gpu->lists_retired_pages);
}

static inline struct memory_health memory_health_unreadable(const struct gpu *gpu)
{
    return (struct memory_health){.read = true,
                                  .errors = gpu->counts_errors ? COUNT_UNREADABLE : COUNT_ABSENT,
                                  .pages = gpu->lists_retired_pages ? COUNT_UNREADABLE : COUNT_ABSENT};
}

static inline bool memory_health_is_unreadable(const struct memory_health *health)
{
    return health->errors == COUNT_UNREADABLE || health->pages == COUNT_UNREADABLE;
}

static inline uint64_t memory_health_uncorrected(const struct memory_health *health)
{
    return health->uncorrectable + health->deferred;
}

/* In all but corrected errors. */
static inline bool memory_health_is_same(const struct memory_health *one, const struct memory_health *other)
{
    return one->read == other->read && one->load == other->load && one->errors == other->errors &&
           one->uncorrectable == other->uncorrectable && one->deferred == other->deferred &&
           one->pages == other->pages && one->retired_pages == other->retired_pages;
}
