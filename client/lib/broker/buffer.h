/* gpuvalet_buffer: memory that the worker allocated or the program brought, mapped into the lease's GPUs. The worker
 * owns the GPU's side, and this process a descriptor and, once asked for, a mapping. A pooled buffer has neither,
 * and uses its block's: buffer_placement.c decides which a new buffer is. */
#pragma once

#include "client/lib/broker/broker.h"

struct gpuvalet_buffer {
    struct lease_resource resource;
    struct gpuvalet_lease *lease;
    size_t gpu;
    enum gpuvalet_memory memory;
    uint64_t id;
    uint64_t address;
    uint64_t size;                /* as asked for */
    uint64_t whole_size;          /* of a mapping */
    _Atomic uint64_t shared_with; /* a bit for each other GPU that reaches this VRAM */
    bool mappable;
    bool is_global; /* a variable of a code object, which owns it: it has only an address and a size */
    int dmabuf;     /* or a memfd; -1 while it is pooled, or only the worker has it */
    void *bytes;

    struct gpuvalet_buffer *block; /* NULL unless it is pooled, like the next */
    struct pool_range *range;
    atomic_bool address_known; /* to the program, for the GPU or the CPU */
};

/* A buffer with no memory yet, which is no resource of the lease; NULL when out of memory. */
struct gpuvalet_buffer *buffer_new_handle(struct gpuvalet_lease *lease, size_t gpu, enum gpuvalet_memory memory,
                                          uint64_t size);
void buffer_abandon(void *object);

/* A buffer with memory of its own, which the worker knows by its id. With `unpaused` no queue pauses for it. */
int buffer_new_own(struct gpuvalet_lease *lease, size_t gpu, enum gpuvalet_memory memory, uint64_t size, bool unpaused,
                   struct gpuvalet_buffer **buffer);
void buffer_free_own(struct gpuvalet_buffer *buffer);

/* Whether the buffers of all leases hold less than half of the descriptors that the process may have. Beyond that, a
 * new buffer leaves its dma-buf with the worker. */
bool buffer_descriptors_are_plentiful(void);
uint64_t buffer_descriptor_limit(void);

/* Call it when the CPU or another device may come to write to the buffer. If that is VRAM, the worker then flushes the
 * GPU's cache of such writes before each doorbell of the lease. */
void buffer_expose(const struct gpuvalet_buffer *buffer);

/* Needs move_lock. Makes sure that a buffer with memory of its own has its descriptor. */
int buffer_fetch_descriptor(struct gpuvalet_buffer *buffer);

/* Gives a pooled buffer the memory of `own`, and frees that handle. The caller gives the range back. */
void buffer_take_memory(struct gpuvalet_buffer *buffer, struct gpuvalet_buffer *own);

/* A mapping that the program does not get. */
int buffer_bytes(struct gpuvalet_buffer *buffer, char **bytes);
