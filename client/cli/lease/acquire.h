/* What `run` and `reserve` share: their options, and the wait in line. */
#pragma once

#include "client/cli/options/command.h"
#include "client/lib/lease/lease.h"
#include "client/lib/lease/request.h"

enum {
    OPTION_MIN_VRAM = OPTION_FIRST_FREE,
    OPTION_WAIT,
    OPTION_FOR,
    OPTION_STABLE_POWER,
    OPTION_SHARED,
    OPTION_SHARED_MEMORY,
    OPTION_ALIGN,
    OPTION_NOTE
};

/* clang-format off */
#define ACQUIRE_OPTIONS(default_duration) \
    {"count", 'n', "N", "take any N GPUs or partitions of one size (default: 1)"}, \
    {"gpus", 'g', "GPU,...", "take these: 1, 0,1, 0-3, 1.3 for a partition, or a PCI address"}, \
    {"min-vram", OPTION_MIN_VRAM, "SIZE", "only those with that much memory, such as 16G"}, \
    {"wait", OPTION_WAIT, "DUR", "give up after so long in line; 0 does not wait (default: forever)"}, \
    {"for", OPTION_FOR, "DUR", "end the lease after so long, such as 90min or 2h (default: " default_duration ")"}, \
    {"stable-power", OPTION_STABLE_POWER, "[=LEVEL]", \
     "hold the clocks still, at standard (default), min_sclk, min_mclk or peak"}, \
    {"shared", OPTION_SHARED, NULL, "share the GPUs with your other shared jobs"}, \
    {"note", OPTION_NOTE, "TEXT", "tell the others what it is for"}
/* clang-format on */

/* The options that the daemon does not hear of. */
struct local_options {
    bool json;
    bool align;
    uint64_t align_threshold;
};

/* Reads the options into a request, which lasts until exit. */
Wire__Acquire *acquire_read_options(const struct command *command, int argc, char **argv, struct local_options *local);

/* Waits for the grant, saying the place in line and any notices. */
int acquire_lease(Wire__Acquire *acquire, struct gpuvalet_lease **lease);

void say_notices(struct gpuvalet_lease *lease);
