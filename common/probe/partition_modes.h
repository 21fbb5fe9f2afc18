/* How a GPU is split into partitions, and which modes its driver allows. Nothing here switches a mode. */
#pragma once

#include "common/probe/machine.h"

enum compute_mode {
    COMPUTE_UNSET,
    COMPUTE_SPX,
    COMPUTE_DPX,
    COMPUTE_TPX,
    COMPUTE_QPX,
    COMPUTE_CPX,
    COMPUTE_MODES
};
enum {
    MEMORY_MODE_MAX = 8
};

#define PARTITION_MODE_EXAMPLES "SPX, DPX, TPX, QPX or CPX; NPS1, NPS2 or NPS4; or one of each, as in CPX,NPS4"

struct partition_mode {
    enum compute_mode compute;
    unsigned memory; /* 4 for NPS4; 0 for unset */
};

struct partition_offer {
    struct partition_mode current;
    unsigned compute_modes; /* a bit for each */
    unsigned memory_modes;  /* those that the driver can switch to; none on Linux 6.12 */
    char remark[200];       /* why the GPU cannot be split from here, or "" */
};

int partition_mode_parse(const char *text, struct partition_mode *mode);
const char *compute_mode_name(enum compute_mode mode);

/* This can block while the driver switches modes. */
void partition_offer_read(const char *root, const struct gpu *gpu, struct partition_offer *offer);

bool partition_modes_combine(const struct gpu *gpu, struct partition_mode mode);

/* Fails unless the GPU allows the wanted modes. A half of `wanted` that is unset stays as it is. */
int partition_mode_check(const struct gpu *gpu, const struct partition_offer *offer, struct partition_mode wanted,
                         struct error *error);

/* A slice of a GPU that a hypervisor has split. */
bool gpu_is_virtual_function(const char *root, const struct gpu *gpu);
