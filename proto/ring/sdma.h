/* Writes work into the ring of an SDMA queue, the GPU's copy engine. Clients and the worker share this code. Each batch
 * takes a ticket, a number that counts up from 1, and tickets complete in order. */
#pragma once

#include "proto/ring/dependency.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    SDMA_VERSION_MIN = 4,
    SDMA_VERSION_MAX = 7,
    SDMA_RING_MIN = 4096,
    /* The count field holds 4 MiB, but AMD's own runtime stays a little below that. Whole pages keep the alignment. */
    SDMA_PACKET_SPAN = (4 << 20) - 4096,
};

/* Both pointers count bytes and never wrap. */
struct sdma_pointers {
    _Atomic uint64_t write;
    _Alignas(64) _Atomic uint64_t read;
    uint64_t activity;                   /* the driver looks for a counter here */
    _Alignas(64) _Atomic uint32_t fence; /* the low half of the last ticket that completed */
    struct dependency_note note;
};

/* In ticks of the GPU's clock, which the engine writes only at a multiple of 32. */
struct sdma_times {
    _Alignas(32) uint64_t start;
    _Alignas(32) uint64_t end;
};

_Static_assert(offsetof(struct sdma_pointers, read) == 64 && offsetof(struct sdma_pointers, fence) == 128,
               "the layout is part of the wire");

struct sdma_ring {
    uint32_t *words;
    uint32_t size; /* in bytes: a power of two, at least SDMA_RING_MIN */
    uint32_t version;
    uint32_t gfx_target_version; /* 0 if an old worker does not say */
    bool hdp_flush;              /* each batch begins with one */
    struct sdma_pointers *pointers;
    uint64_t pointers_address;
    uint64_t mailbox_address;
    uint32_t event_id;
    _Atomic uint64_t submitted; /* the last ticket; the first is 1 */
};

struct sdma_job {
    enum {
        SDMA_COPY,
        SDMA_FILL,    /* `to` and `size` are multiples of 4 */
        SDMA_PACKETS, /* `size` is a multiple of 4, and at most sdma_packets_max() */
        SDMA_AWAIT,   /* `size` is 0, and the ticket has passed sdma_can_await() */
    } kind;
    uint64_t size;
    uint64_t to;
    uint64_t from;
    uint32_t pattern;
    const void *packets;
    const struct dependency *dependency;
    uint64_t times_address; /* of a struct sdma_times, or 0 */
    bool begun;
};

/* The engine's major version on a GPU with that gfx_target_version; 0 when these packets do not suit it. */
uint32_t sdma_version_of(uint32_t gfx_target_version);

/* The CPU's writes to VRAM can stay in the GPU's host data path (HDP) until that is flushed. */
bool sdma_wants_hdp_flush(uint32_t gfx_target_version, bool xgmi_to_cpu);

uint32_t sdma_packets_max(const struct sdma_ring *ring);

/* The engine compares 32 bits without a sign, so it would miss a ticket after which the counter soon wraps. On some
 * GPUs it can be trusted with no ticket. */
bool sdma_can_await(const struct sdma_ring *ring, uint32_t ticket);

/* Writes the job's next batch, which takes a ticket and ends in an interrupt, and takes that much off the job. The
 * caller then rings the doorbell with the write pointer, and goes on while job->size is not 0. Returns false, having
 * changed nothing, while the ring has no room. One caller at a time. */
bool sdma_write_batch(struct sdma_ring *ring, struct sdma_job *job);

/* Whether all of the job's batches are sure to fit the ring once it is empty, and whether such a job fits it now. */
bool sdma_fits_ring(const struct sdma_ring *ring, const struct sdma_job *job);
bool sdma_has_room(const struct sdma_ring *ring, const struct sdma_job *job);

/* The last ticket that completed. Safe beside a writer. */
uint64_t sdma_completed(const struct sdma_ring *ring);
