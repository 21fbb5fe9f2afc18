/* Switches a GPU's partition modes. All of it can block. */
#pragma once

#include "common/probe/partition_modes.h"

/* Fails, naming them, while processes have the GPU open or, on Linux 6.12, have KFD open at all. */
int partition_switch_compute(const char *root, const struct gpu *gpu, enum compute_mode mode, struct error *error);

/* The driver only notes this, for the whole XGMI hive, until it is next loaded; so we note it under `directory`. */
int partition_request_memory(const char *root, const char *directory, const struct gpu *gpu, unsigned memory,
                             struct error *error);

/* The memory mode that has been asked for and is not yet in force, or 0. */
unsigned partition_pending_memory(const char *directory, const struct gpu *gpu, const struct partition_offer *offer);
