/* A job's cgroup. slurmstepd makes it only for the job's first step, after the prolog, and removes it whenever no step
 * is left. A lease is tied to the cgroup's id, so the prolog makes the cgroup and keeps it in being. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Makes the cgroup, with an empty child that keeps Slurm from removing it. */
int slurm_cgroup_keep(const char *node, uint32_t job, uint64_t *id);

/* Undoes that, and removes the cgroup unless it has a step. */
void slurm_cgroup_let_go(const char *node, uint32_t job);

bool slurm_cgroup_has_processes(const char *node, uint32_t job);
