/* The memory and queues that a client has been given, against its user's limits. A dma-buf counts until its last
 * reference is gone, so that freeing a buffer and keeping its descriptor gains nothing. */
#pragma once

#include "daemon/worker/kfd/memory.h"
#include "daemon/worker/server/quota.h"

#include <stdio.h>

enum {
    LEDGER_DMABUF_MAX = 4096,
    LEDGER_ACCOUNTS = 1 + KFD_GPU_MAX, /* host memory, then each GPU's VRAM */
};

struct usage {
    uint64_t bytes[LEDGER_ACCOUNTS];
    uint32_t buffers;
};

struct ledger {
    int watch_fd;
    FILE *watched; /* its fdinfo, which the sandbox would not let us open later */
    struct quota quota;
    struct share share;
    struct usage exported; /* as last counted, with what has been added since */
    struct usage imported;
    struct usage admitted; /* for the request under way */
    uint64_t freed_bytes;  /* since `exported` was counted */
    struct memory_entry book[MEMORY_RECORD_ENTRIES];
    uint8_t accounts[MEMORY_RECORD_ENTRIES]; /* of those entries */
};

int ledger_open(struct ledger *ledger, const struct kfd *kfd, struct error *error);

/* Sets aside `size` more bytes, of any magnitude, in so many more dma-bufs, until ledger_publish. Else -EDQUOT. */
int ledger_admit(struct ledger *ledger, const struct kfd_gpu *gpu, enum memory_kind kind, uint64_t size,
                 uint32_t dmabufs, struct error *error);

/* The same for one more queue, beside the `count` of that engine which this lease has there. */
int ledger_admit_queue(struct ledger *ledger, const struct kfd_gpu *gpu, enum resource engine, uint64_t count,
                       struct error *error);

/* After each request: tells the other workers what memory is in use now. */
void ledger_publish(struct ledger *ledger);

/* The worker is about to free memory that it has counted or exported. The client may keep it. */
void ledger_note_free(struct ledger *ledger, uint64_t size);

/* Counts memory that the client is not given, until it is freed. */
int ledger_count(struct ledger *ledger, const struct memory *memory, struct error *error);

/* Returns the memory's dma-buf, and counts it. */
int ledger_export(struct ledger *ledger, const struct memory *memory, struct error *error);

/* What the client brought counts only while the GPU has it. */
void ledger_hold(struct ledger *ledger, const struct memory *memory);
void ledger_let_go(struct ledger *ledger, const struct memory *memory);

/* Follows a dma-buf that holds no memory. When in doubt, it still exists. */
int ledger_watch(struct ledger *ledger, int dmabuf);
bool ledger_still_exists(struct ledger *ledger, uint64_t inode);
