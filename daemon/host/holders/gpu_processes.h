/* The processes on a partition, as status shows them. These calls can block. */
#pragma once

#include "daemon/host/holders/holders.h"

enum {
    GPU_PROCESSES_MAX = 64
};

struct gpu_process {
    pid_t pid;
    uid_t uid;
    char command[16];
    uint64_t vram_bytes;
    uint64_t cgroup_id; /* of the filter's cgroups, the one that holds it; or 0 */
};

struct gpu_processes {
    unsigned count, left_out;
    bool have_queues;                           /* of KFD's */
    uint64_t engine_ns;                         /* of all their DRM submissions */
    struct gpu_process list[GPU_PROCESSES_MAX]; /* those with the most VRAM, largest first */
};

/* `holders` is what holders_find has found with `search` and `proc_scan`. `processes` starts zeroed. */
void gpu_processes_read(const struct holder_search *search, const struct proc_scan *proc_scan,
                        const struct holders *holders, struct gpu_processes *processes);

/* The host's /proc is mounted with hidepid=, and so hides processes from other users. */
struct process_hiding {
    bool hides;
    bool has_gid;
    gid_t gid; /* whose members see them all the same */
};

struct process_hiding process_hiding_read(const char *root);
