/* Which GPUs Slurm means by the numbers in SLURM_JOB_GPUS. They count device files, in an order of Slurm's own. */
#pragma once

#include "client/slurm/conf.h"
#include "proto/gpuvalet.pb-c.h"

/* Adds the id of each device that those numbers, such as "0,2", stand for on that node. gres.conf is beside
 * `slurm_conf`. Other makers' GPUs are passed over. */
int slurm_devices_resolve(const char *slurm_conf, const char *node, const char *numbers, const Wire__Status *status,
                          struct strings *ids);

/* Its render node, or "" where it has none. */
const char *slurm_device_of(const Wire__Unit *device);
