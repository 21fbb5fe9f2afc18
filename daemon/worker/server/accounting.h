/* Memory accounting: charges a client's memory and queues against its user's quota, and publishes the totals to other
 * workers. A dma-buf is charged until its last reference in any process is gone, so a client gains nothing by freeing a
 * buffer and keeping its descriptor. */
#pragma once

#include "daemon/worker/kfd/memory.h"
#include "daemon/worker/server/quota.h"

#include <stdio.h>

enum {
    ACCOUNTING_DMABUF_MAX = 4096,
    ACCOUNTING_ACCOUNTS = 1 + KFD_GPU_MAX, /* host memory, then each GPU's VRAM */
};

struct usage {
    uint64_t bytes[ACCOUNTING_ACCOUNTS];
    uint32_t buffers;
};

/* `used` is the sum over all of the user's leases. */
struct allowance {
    uint64_t limit, used;
};

struct accounting {
    int watch_fd;
    FILE *watched; /* the fdinfo of watch_fd, opened before the system call filter forbids that */
    struct quota quota;
    struct usage_view usage_view;
    struct usage exported; /* as last counted, with what has been added since */
    struct usage imported;
    struct usage reserved; /* for the request under way */
    uint64_t freed_bytes;  /* since `exported` was counted */
    bool has_record;       /* the file, of which the next is a copy */
    struct memory_entry record[MEMORY_RECORD_ENTRIES];
    uint8_t accounts[MEMORY_RECORD_ENTRIES]; /* the account of each entry of `record` */
};

int accounting_open(struct accounting *accounting, const struct kfd *kfd, const struct worker_start *start,
                    struct error *error);

/* Reserves `size` more bytes in `dmabufs` more dma-bufs until accounting_publish, or returns -EDQUOT. `size` may be any
 * value that a client sends. */
int accounting_reserve(struct accounting *accounting, const struct kfd_gpu *gpu, enum memory_kind kind, uint64_t size,
                       uint32_t dmabufs, struct error *error);

/* The same for one more queue, beside the `count` of that engine which this lease has there. */
int accounting_reserve_queue(struct accounting *accounting, const struct kfd_gpu *gpu, enum resource engine,
                             uint64_t count, struct error *error);

/* As they are now. Other users' leases change both. */
struct allowance accounting_memory_allowance(struct accounting *accounting, const struct kfd_gpu *gpu,
                                             enum memory_kind kind);
uint64_t accounting_queue_limit(const struct accounting *accounting, const struct kfd_gpu *gpu, enum resource engine);

/* After each request: tells the other workers what memory is in use now. */
void accounting_publish(struct accounting *accounting);

/* The worker is about to free memory that it has counted or exported. The client may keep it. */
void accounting_note_free(struct accounting *accounting, uint64_t size);

/* Counts memory that the client is not given, until it is freed. */
int accounting_count(struct accounting *accounting, const struct memory *memory, struct error *error);

/* Returns the memory's dma-buf, and counts it. */
int accounting_export(struct accounting *accounting, const struct memory *memory, struct error *error);

/* Imported memory is charged only while the worker has it mapped. */
void accounting_add_import(struct accounting *accounting, const struct memory *memory);
void accounting_remove_import(struct accounting *accounting, const struct memory *memory);

/* Tracks the lifetime of a dma-buf that is not charged, such as a doorbell page. After a failure to read, the answer is
 * that it still exists. */
int accounting_watch(struct accounting *accounting, int dmabuf);
bool accounting_still_exists(struct accounting *accounting, uint64_t inode);
