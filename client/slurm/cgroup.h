/* A job's cgroup. slurmstepd makes it only for the job's first step, which as a rule is after the prolog, and removes
 * it whenever no step is left. A lease is tied to the cgroup's id, so the prolog makes the cgroup and keeps it in
 * being.
 *
 * Slurm has two names for it, job_ID and the job's SLUID. A cgroup that has no lease is blocked: it may have no further
 * child, so that a step fails to start there, and does not run without its GPUs. */
#pragma once

#include "client/slurm/job.h"

#include <stdbool.h>

/* Makes the cgroup that Slurm will use, with an empty child that keeps Slurm from removing it. Blocks the other name.
 */
int slurm_cgroup_keep(const struct slurm_job *job, uint64_t *id);

/* Blocks both names, as far as it can. It leaves client_error() alone. */
void slurm_cgroup_block(const struct slurm_job *job);

/* The name of the blocked cgroup, if Slurm has tried to start a step there in place of the kept one; otherwise NULL. */
const char *slurm_cgroup_misplaced(const char *node, uint32_t job);

/* Removes the job's cgroups, except one that has a step. */
void slurm_cgroup_let_go(const char *node, uint32_t job);

bool slurm_cgroup_has_processes(const char *node, uint32_t job);
