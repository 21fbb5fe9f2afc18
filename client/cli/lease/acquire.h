/* What `run` and `reserve` share: the options that describe a lease, and waiting for it. */
#pragma once

#include "client/cli/options/command.h"
#include "client/output/progress.h"

enum {
    OPTION_MIN_VRAM = OPTION_FIRST_FREE,
    OPTION_TARGET,
    OPTION_WAIT, /* from here to OPTION_NOTE: the lease's terms */
    OPTION_FOR,
    OPTION_STABLE_POWER,
    OPTION_SHARED,
    OPTION_SHARED_MEMORY,
    OPTION_NOTE,
    OPTION_DETACH,
    OPTION_AT,
    OPTION_UNTIL,
    OPTION_ALIGN
};

/* clang-format off */
#define ACQUIRE_OPTIONS(default_duration) \
    {"count", 'n', "N", "take any N GPUs or partitions of one size (default: 1)"}, \
    {"gpus", 'g', "GPU,...", "take these: 1, 0,1, 0-3, 1.3 for a partition, or a PCI address"}, \
    {"min-vram", OPTION_MIN_VRAM, "SIZE", "only those with that much memory, such as 16G"}, \
    {"target", OPTION_TARGET, "NAME", "only those that run code built for it, such as gfx942"}, \
    {"wait", OPTION_WAIT, "DUR", "give up after so long in line; 0 does not wait (default: forever)"}, \
    {"for", OPTION_FOR, "DUR", "end the lease after so long, such as 90min or 2h (default: " default_duration ")"}, \
    {"stable-power", OPTION_STABLE_POWER, "[=LEVEL]", \
     "hold the clocks still, at standard (default), min_sclk, min_mclk or peak"}, \
    {"shared", OPTION_SHARED, NULL, "share the GPUs with your other shared jobs"}, \
    {"note", OPTION_NOTE, "TEXT", "tell the others what it is for"}
/* clang-format on */

struct lease_options {
    struct gpuvalet_request *request;

    /* Copies of what the request holds, for messages and advice. */
    char **gpus;
    size_t gpu_count;
    uint32_t count; /* 0 without -n */
    uint64_t min_vram_bytes;
    char *target;         /* or NULL */
    uint64_t duration_ms; /* 0 without --for */
    enum gpuvalet_power power;
    const char *note;
    const char *at, *until; /* as typed, or NULL */
    bool has_wait;
    uint64_t wait_ms;
    bool shared;
    bool shared_memory;
    bool gpus_look_like_count; /* --gpus 2 */
    bool has_terms;            /* anything beyond the choice of GPUs */

    /* The daemon is not told of these. */
    bool json;
    bool detach;
    bool align;
    uint64_t align_threshold;
};

/* Exits for a wrong option. The result lasts until exit. */
const struct lease_options *lease_options_read(const struct command *command, int argc, char **argv);

/* acquire_with_progress() for those options. */
int acquire_lease(enum gpuvalet_kind kind, const struct lease_options *options, struct gpuvalet_lease **lease);
