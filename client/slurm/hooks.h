/* Slurm's prolog and epilog. The prolog leases a job's GPUs to its cgroup, and the epilog ends that lease and waits for
 * the hand-over. Both can be repeated, and return a negative errno with a message for client_error(). */
#pragma once

#include <stdint.h>

/* What slurmd tells a prolog or an epilog. */
struct slurm_job {
    const char *node;
    const char *slurm_conf;
    const char *gpus; /* Slurm's numbers; "" for none */
    const char *user; /* may be NULL */
    uint32_t id;
    uint32_t uid;
};

int slurm_prolog(const struct slurm_job *job, uint64_t wait_ms);
int slurm_epilog(const struct slurm_job *job, uint64_t wait_ms);
