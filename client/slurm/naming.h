/* What Slurm's configuration and release say about the cgroup of a job that has no step yet. Both functions fail with a
 * negative errno and a message for client_error(). */
#pragma once

/* Fails unless Slurm puts each job's processes in a cgroup. */
int slurm_check_tracking(const char *slurm_conf);

/* For a job that has a SLUID: 1 if its cgroup is named by that, and 0 if it is job_ID. */
int slurm_names_by_sluid(const char *slurm_conf);
