/* A job's cgroup, which slurmstepd makes for the job's first step, after the prolog, and removes after each last one.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Makes it early, and so that Slurm cannot remove it. Every step then finds the cgroup that has this id. */
int slurm_cgroup_keep(const char *node, uint32_t job, uint64_t *id);

/* Undoes that, and removes the cgroup unless it has a step. */
void slurm_cgroup_let_go(const char *node, uint32_t job);

bool slurm_cgroup_has_processes(const char *node, uint32_t job);
