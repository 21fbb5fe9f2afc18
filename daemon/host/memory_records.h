/* The daemon's side of proto/memory_accounting.h. A dma-buf keeps its memory after its worker has gone, and no list of
 * the GPU's clients shows it, so a worker's book and row stay for as long as any of its buffers does. */
#pragma once

#include "daemon/host/dmabufs.h"
#include "proto/memory_accounting.h"

/* In a book's name, where its worker cannot change it. */
struct book_label {
    uint64_t lease, tenant;
    uint64_t row;
};

/* Fills in the row, and returns a new, locked book, and in `table` the table. Only one process may call it. */
int books_new(const char *directory, struct book_label *label, uint64_t party, uint32_t gpu_id, int *table);

/* Those of workers that have gone. Starts zeroed. */
struct books {
    struct book {
        struct book_label label;
        struct memory_entry *entries;
        size_t count;
    } * list;
    size_t count;
};

#define AUTO_BOOKS __attribute__((cleanup(books_free)))

/* These block. The second leaves the entries whose dma-bufs still exist. */
int books_read(const char *directory, struct books *books);
int books_drop_freed(struct books *books);

/* Lowers each one's row to its entries, and deletes both if it has none. Only one process at a time may call it.
 * Returns how many are left. */
int books_settle(const char *directory, const struct books *books);

void books_free(struct books *books);
