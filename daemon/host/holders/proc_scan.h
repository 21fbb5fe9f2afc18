/* Which processes have which DRM nodes open, as far as /proc shows. It does not show a descriptor that is parked in
 * a socket. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct open_file {
    pid_t pid;
    pid_t thread; /* through which the file was seen */
    int fd;       /* -1 for a mapping */
    uint32_t minor;
    uint64_t client_id; /* the kernel's number for the open file, which only grows; 0 where it gives none */
    uint32_t pasid;     /* of its address space on the GPU */
    uint64_t vram_bytes;
    uint64_t engine_ns; /* that its submissions have run for, those running now included; user queues do not count */
};

/* Starts zeroed. One scan can serve for many GPUs. */
struct proc_scan {
    bool has_descriptors, has_the_rest;
    struct open_file *files;
    size_t count, capacity;
};

/* Each reads /proc once for a scan. proc_scan_descriptors sees the main threads' descriptors. proc_scan_the_rest
 * sees other threads' descriptors and the mappings, which a process can make slow to read. */
int proc_scan_descriptors(struct proc_scan *proc_scan);
int proc_scan_the_rest(struct proc_scan *proc_scan);

/* The descriptor still refers to the same open file. */
bool open_file_lasts(const struct open_file *file);

void proc_scan_free(struct proc_scan *proc_scan);
