/* What workers write down of their clients' memory and queues, for each other and for the daemon. Workers outlive an
 * upgrade, so another layout needs other files. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

enum {
    USAGE_TABLE_FD = 8,
    USAGE_ROWS = 8191,
    MEMORY_RECORD_FD = 9,
    MEMORY_RECORD_ENTRIES = 4096 + 64, /* a lease's buffers, and its doorbells */
};

/* The first is counted over the whole host, and the others on one GPU. */
enum resource {
    RESOURCE_HOST_MEMORY,
    RESOURCE_VRAM,
    RESOURCE_SDMA_QUEUES,
    RESOURCE_AQL_QUEUES,
    RESOURCE_OWN_QUEUES, /* with which workers zero VRAM and load code */
    RESOURCES
};

/* One worker's. It writes only its amounts, and after its death the daemon does. */
struct usage_row {
    _Atomic uint64_t lease;  /* 0 while the row is free */
    _Atomic uint64_t party;  /* the account that it counts against */
    _Atomic uint64_t gpu_id; /* 0 unless the lease is shared */
    _Atomic uint64_t amounts[RESOURCES];
};

/* One file for the host, which every worker maps. It has no lock, as a worker may be stopped at any time. */
struct usage_table {
    _Atomic uint64_t rows_used; /* all later ones are free */
    struct usage_row rows[USAGE_ROWS];
};

/* A worker's book is an array of these. It notes each dma-buf before it gives that away, and holds the file's lock for
 * as long as it lives. An entry stays after its dma-buf has gone. */
struct memory_entry {
    uint64_t inode; /* which the kernel never gives to another dma-buf; 0 for none */
    uint64_t size;
    uint32_t gpu_id;   /* whose VRAM it is, or 0 */
    uint32_t resource; /* that it counts as */
};
