/* The daemon's side of proto/memory_accounting.h. Each worker has a record file of its buffers, locked while the
 * worker lives, and a row in a shared table of totals. A dma-buf keeps its memory after its worker has gone, and no
 * list of the GPU's clients shows it, so the record and the row stay for as long as any of the buffers does. */
#pragma once

#include "daemon/host/holders/dmabufs.h"
#include "proto/memory_accounting.h"

/* Kept in the record's file name, where the worker cannot change it. */
struct memory_record_label {
    uint64_t lease, tenant;
    uint64_t row;
};

/* Takes a row and notes it in `label`. Returns the descriptor of a new, locked record, and the table's in `table`.
 * Only one process may call this. */
int memory_record_new(const char *directory, struct memory_record_label *label, uint64_t owner, uint32_t gpu_id,
                      int *table);

/* The records of workers that have gone. Starts zeroed. */
struct memory_records {
    struct memory_record {
        struct memory_record_label label;
        struct memory_entry *entries;
        size_t count;
    } * list;
    size_t count;
};

#define AUTO_MEMORY_RECORDS __attribute__((cleanup(memory_records_free)))

/* These block. memory_records_drop_freed keeps only the entries whose dma-bufs still exist. */
int memory_records_read(const char *directory, struct memory_records *records);
int memory_records_drop_freed(struct memory_records *records);

/* Lowers each record's row to the sum of its entries, and deletes the row and the record if no entry is left. Only
 * one process at a time may call this. Returns how many records are left. */
int memory_records_settle(const char *directory, const struct memory_records *records);

void memory_records_free(struct memory_records *records);
