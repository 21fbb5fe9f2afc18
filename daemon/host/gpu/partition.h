/* Switches a GPU's partition modes, and explains the driver's refusals. The caller must have ended the GPU's leases.
 * These calls can block. */
#pragma once

#include "common/probe/partition_modes.h"

/* Fails while processes have the GPU open or, on Linux 6.12, have KFD open at all. The error names them. */
int partition_switch_compute(const char *root, const struct gpu *gpu, enum compute_mode mode, struct error *error);

/* The driver only notes the request, for the whole XGMI hive, until it is next loaded. So the request is also noted
 * under `directory`. */
int partition_request_memory(const char *root, const char *directory, const struct gpu *gpu, unsigned memory,
                             struct error *error);

/* The memory mode that has been asked for and is not yet in force, or 0. */
unsigned partition_pending_memory(const char *directory, const struct gpu *gpu, const struct partition_offer *offer);
