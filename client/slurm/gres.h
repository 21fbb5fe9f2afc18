/* Prints a gres.conf for the GPUs that have Scheduler=yes. */
#pragma once

/* `node` may be NULL. `root` goes before the paths of sysfs. A failure leaves a message for client_error(). */
int slurm_print_gres(const char *node, const char *root);
