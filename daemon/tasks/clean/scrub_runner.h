/* Runs the scrub shader, one step of a canary, or a probe of the driver. Each needs KFD, so each runs in a fresh
 * worker, which the gate lets into that one device. */
#pragma once

#include "common/base/error.h"
#include "daemon/host/gpu/verify_report.h"
#include "daemon/tasks/common/target.h"

/* Returns once the worker's KFD context has gone. -EOPNOTSUPP where the worker cannot run at all, and -EAGAIN when it
 * did not reach all LDS and registers. */
int scrub_run(const struct target *target, enum scrub_command command, uint32_t pattern, struct scrub_counts *found,
              struct error *error);

/* Asks the driver only if `known` is ALLOCATION_UNKNOWN. */
enum allocation scrub_probe_allocation(const struct target *target, enum allocation known);

/* This provokes the fault that it looks for, so nobody else may be on the GPU. */
enum handles scrub_probe_handles(const struct target *target);
