/* Which processes have which DRM nodes open, as far as /proc shows. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct open_file {
    pid_t pid;
    pid_t thread; /* through which it was seen */
    int fd;       /* -1 for a mapping */
    uint32_t minor;
    uint64_t client_id; /* the kernel's number for the open file, which only grows; 0 where it gives none */
};

/* Starts zeroed. One census can serve for many GPUs. */
struct proc_scan {
    bool has_descriptors, has_the_rest;
    struct open_file *files;
    size_t count, capacity;
};

/* Each looks once. The first sees the main threads' descriptors. The second sees other threads' and the mappings, which
 * a process can make slow to read. */
int proc_scan_descriptors(struct proc_scan *proc_scan);
int proc_scan_the_rest(struct proc_scan *proc_scan);

/* It is still the same open file. */
bool open_file_lasts(const struct open_file *holding);

void proc_scan_free(struct proc_scan *proc_scan);
