/* Slurm's prolog and epilog. The prolog leases a job's GPUs to its cgroup, and the epilog ends that lease and waits for
 * the hand-over. Both can be repeated, and return a negative errno with a message for client_error(). */
#pragma once

#include "client/slurm/job.h"

int slurm_prolog(const struct slurm_job *job, uint64_t wait_ms);
int slurm_epilog(const struct slurm_job *job, uint64_t wait_ms);
