/* Whether a kernel on a GPU can touch plain malloc memory. That takes SVM, and retried page faults (XNACK). */
#pragma once

#include "common/probe/kfd_view.h"

/* In the order in which they are checked. */
enum memory_obstacle {
    OBSTACLE_NONE,
    OBSTACLE_OLD_CHIP,
    OBSTACLE_NO_RETRY_CHIP,
    OBSTACLE_VIRTUAL_FUNCTION,
    OBSTACLE_NORETRY_SET,
    OBSTACLE_NORETRY_DEFAULT,
    OBSTACLE_NO_KFD,
    OBSTACLE_NO_SVM,
    OBSTACLE_UNKNOWN_CHIP,
};

/* A step of the probe, after chip_fill. `entry` may be NULL. */
void shared_memory_fill(const char *root, const struct kfd_entry *entry, struct gpu *gpu);

enum memory_obstacle gpu_memory_obstacle(const struct gpu *gpu);

/* A phrase about the GPU, such as "it is too old for SVM"; "" for none. */
const char *memory_obstacle_text(enum memory_obstacle obstacle);

/* The driver denies XNACK to any process that may open this GPU, whichever GPU it then uses. */
bool gpu_blocks_xnack(const struct gpu *gpu);
