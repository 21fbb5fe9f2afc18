/* The daemon's side of proto/memory_accounting.h. A dma-buf keeps its memory after its worker has gone, and no list of
 * the GPU's clients shows it, so a worker's book and row stay for as long as any of its buffers does. */
#pragma once

#include "daemon/host/holders/dmabufs.h"
#include "proto/memory_accounting.h"

/* In a book's name, where its worker cannot change it. */
struct memory_record_label {
    uint64_t lease, tenant;
    uint64_t row;
};

/* Fills in the row, and returns a new, locked book, and in `table` the table. Only one process may call it. */
int memory_record_new(const char *directory, struct memory_record_label *label, uint64_t party, uint32_t gpu_id,
                      int *table);

/* Those of workers that have gone. Starts zeroed. */
struct memory_records {
    struct memory_record {
        struct memory_record_label label;
        struct memory_entry *entries;
        size_t count;
    } * list;
    size_t count;
};

#define AUTO_MEMORY_RECORDS __attribute__((cleanup(memory_records_free)))

/* These block. The second leaves the entries whose dma-bufs still exist. */
int memory_records_read(const char *directory, struct memory_records *records);
int memory_records_drop_freed(struct memory_records *records);

/* Lowers each one's row to its entries, and deletes both if it has none. Only one process at a time may call it.
 * Returns how many are left. */
int memory_records_settle(const char *directory, const struct memory_records *records);

void memory_records_free(struct memory_records *records);
