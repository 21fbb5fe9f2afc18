/* Reads and writes a GPU's power level and clock limits, through sysfs. It saves nothing: power.h does that. These
 * calls can block in the driver. */
#pragma once

#include "common/probe/machine.h"

/* In MHz; 0 where pp_od_clk_voltage does not show it. */
struct clock_range {
    uint32_t min;
    uint32_t max;
};

struct power_state {
    char level[32];
    struct clock_range shader;
    struct clock_range memory;
};

/* Wakes a sleeping GPU, and waits for a reset to end. -ENOENT when it has no power level. */
int power_state_read(const char *root, const struct gpu *gpu, struct power_state *state, struct error *error);

bool power_state_equal(const struct power_state *left, const struct power_state *right);

/* Even a write of the level in force takes the kernel's lock from its owner. */
int power_level_write(const char *root, const struct gpu *gpu, const char *level, struct error *error);

/* Writes the level and, where that level has them, the limits; then reads back. */
int power_state_apply(const char *root, const struct gpu *gpu, const struct power_state *state, struct error *error);
