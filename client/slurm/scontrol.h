/* What the hooks ask of Slurm. They do it by running scontrol, which is looked for in PATH, or else beside the slurmd
 * that runs the hook and in the usual places. */
#pragma once

/* The installed release, as 2605 for 26.05, or a negative errno with a message for client_error(). */
int scontrol_version(void);

/* Slurm drains a node whose script fails, but as "Prolog error" unless the node has a reason already. */
void scontrol_drain(const char *node, const char *reason);
