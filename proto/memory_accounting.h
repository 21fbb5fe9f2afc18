/* The files in which workers record their clients' memory and queues, for each other and for the daemon: one usage
 * table for the host, and one memory record for each worker. Workers outlive an upgrade, so a new layout needs new file
 * names. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

enum {
    USAGE_ROWS = 8191,
    MEMORY_RECORD_ENTRIES = 4096 + 64, /* a lease's buffers, and its doorbells */
};

/* The first is counted over the whole host, and the others on one GPU. */
enum resource {
    RESOURCE_HOST_MEMORY,
    RESOURCE_VRAM,
    RESOURCE_SDMA_QUEUES,
    RESOURCE_AQL_QUEUES,
    RESOURCE_OWN_QUEUES, /* temporary ones, with which workers zero VRAM and load code */
    RESOURCES
};

/* One worker's row. The worker writes only `amounts`; after it has exited, the daemon does. */
struct usage_row {
    _Atomic uint64_t lease;  /* 0 while the row is free */
    _Atomic uint64_t owner;  /* whose quota it counts against */
    _Atomic uint64_t gpu_id; /* 0 unless the lease is shared */
    _Atomic uint64_t amounts[RESOURCES];
};

/* One file for the host, which every worker maps. It has no lock, as a worker may be stopped at any time. */
struct usage_table {
    _Atomic uint64_t rows_used; /* all later ones are free */
    struct usage_row rows[USAGE_ROWS];
};

/* A memory record is an array of these. The worker records each dma-buf before its client gets it, and holds the file's
 * lock for as long as it lives. An entry stays after its dma-buf has been freed. */
struct memory_entry {
    uint64_t inode; /* which the kernel never gives to another dma-buf; 0 for none */
    uint64_t size;
    uint32_t gpu_id;   /* whose VRAM it is, or 0 */
    uint32_t resource; /* an enum resource */
};
