/* The stable power state. What to put back is kept in a file under `directory` before anything changes, so that any
 * process can restore it. These calls can block in the driver. */
#pragma once

#include "common/probe/machine.h"

enum power_level {
    POWER_NONE,
    POWER_STANDARD,
    POWER_MIN_SCLK,
    POWER_MIN_MCLK,
    POWER_PEAK
};

struct power_report {
    char level[32];   /* as power_dpm_force_performance_level now reads */
    char applied[64]; /* "profile_peak", "perf_determinism at 1900 MHz" */
    bool kernel_lock;
};

/* Saves the level that a tenant finds, so that power_restore can undo what the tenant's own profiler leaves. A GPU
 * that has no power level is no error. */
int power_remember(const char *root, const char *directory, const struct gpu *gpu, struct error *error);

/* Saves, sets and reads back; a failure leaves the level as it was. With `want_kernel_lock` it sets the level through
 * a context on the partition, where the GPU allows that, and the context lasts until this process exits. */
int power_lock(const char *root, const char *directory, const struct gpu *gpu, const struct partition *partition,
               enum power_level level, bool want_kernel_lock, struct power_report *report, struct error *error);

/* Whether to lock again after a reset or a resume. False while the GPU sleeps, because it has another resume to
 * come, and false when another program has set a level. */
bool power_needs_relock(const char *root, const struct gpu *gpu, const struct power_report *report);

/* Puts back what was saved, if anything, reads it back, and with `forget` removes the file. */
int power_restore(const char *root, const char *directory, const struct gpu *gpu, bool forget, struct error *error);
