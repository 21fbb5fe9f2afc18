/* What slurmd tells a prolog or an epilog. */
#pragma once

#include <stdint.h>

struct slurm_job {
    const char *node;
    const char *slurm_conf;
    const char *gpus;  /* Slurm's numbers; "" for none */
    const char *user;  /* may be NULL */
    const char *sluid; /* Slurm's name for this run of the job; NULL before Slurm 25.11 */
    uint32_t id;
    uint32_t uid;
};
