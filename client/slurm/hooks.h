/* The verbs of `gpuvalet slurm`. Each returns a negative errno with a message for gpuvalet_error(). */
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

/* `node` may be NULL. `root` goes before the paths of sysfs. */
int slurm_print_gres(const char *node, const char *root);
