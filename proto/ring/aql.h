/* Writes work into the ring of an AQL queue, which runs kernels. Clients and the worker share this code. Each
 * submission takes a ticket, a number that counts up from 1, and tickets complete in order. */
#pragma once

#include "proto/ring/dependency.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    AQL_PACKET_SIZE = 64,
    AQL_RING_MIN = 4096,
    AQL_WORKGROUP_MAX = 1024,
    AQL_ARGUMENTS_ALIGNMENT = 64,
    /* Kernel arguments fill one chunk after another. A chunk is used again when its last kernel is done. */
    AQL_CHUNK_SIZE = 16 << 10,
    AQL_CHUNKS = 16,
    AQL_ARGUMENTS_SIZE = AQL_CHUNKS * AQL_CHUNK_SIZE,
    AQL_SIGNAL_OF_USER = 1,
};

/* As the firmware expects a signal (amd_signal_t), at a multiple of 64. */
struct aql_signal {
    int64_t kind;
    _Atomic int64_t value; /* each packet that completes takes 1 off */
    uint64_t mailbox_address;
    uint32_t event_id, unused_1;
    uint64_t start, end; /* of the last such packet, in ticks of the GPU's clock */
    uint64_t unused_2[2];
};

/* The first 256 bytes are laid out as the firmware and compiled kernels expect a queue (amd_queue_t). `write` and
 * `read` count packets and never wrap. */
struct aql_pointers {
    uint32_t type, features;
    uint64_t ring_address, doorbell_signal;
    uint32_t ring_packets, unused_1[7];
    _Atomic uint64_t write;
    uint32_t lds_aperture, scratch_aperture;
    uint32_t last_cu, last_wave, unused_2[12];
    _Atomic uint64_t read;
    uint32_t read_offset, scratch_ring, scratch_descriptor[4];
    uint64_t scratch_address, scratch_xcc_size;
    uint32_t scratch_lane_size, properties;
    uint64_t scratch_last_packet; /* the last that may use the scratch memory */
    uint64_t inactive_address;
    uint64_t alternate_last_packet, unused_3[6]; /* likewise for a second scratch memory, which no queue of ours has */

    struct aql_signal signal; /* of every ticket */
    uint32_t cache_commands[16];
    _Atomic uint64_t submitted;  /* the last ticket. `read` alone cannot tell that a kernel still runs */
    _Atomic uint64_t exceptions; /* the driver's bits for what stopped the queue */
    struct dependency_note note;
    _Alignas(64) struct aql_signal inactive; /* the firmware's code while it waits for scratch memory */
};

_Static_assert(offsetof(struct aql_pointers, write) == 56 && offsetof(struct aql_pointers, read) == 128 &&
                   offsetof(struct aql_pointers, properties) == 180 && offsetof(struct aql_pointers, signal) == 256 &&
                   offsetof(struct aql_pointers, inactive_address) == 192 &&
                   offsetof(struct aql_pointers, submitted) == 384 && offsetof(struct aql_pointers, note) == 400,
               "the layout is the firmware's, and part of the wire");

struct aql_ring {
    uint8_t *packets;
    uint32_t size; /* in bytes: a power of two, at least AQL_RING_MIN */
    uint32_t gfx_target_version;
    struct aql_pointers *pointers;
    uint64_t pointers_address;
    uint8_t *arguments; /* AQL_ARGUMENTS_SIZE bytes */
    uint64_t arguments_address;
    uint32_t chunk, chunk_used;
    uint64_t chunk_tickets[AQL_CHUNKS];
    _Atomic uint64_t submitted; /* the last ticket; the first is 1 */
};

/* The arguments that a compiler adds and that are not zero. The numbers are part of the wire. */
enum aql_hidden {
    AQL_BLOCK_COUNT = 0, /* x, y and z */
    AQL_GROUP_SIZE = 3,
    AQL_REMAINDER = 6,
    AQL_DIMENSIONS = 9,
    AQL_DYNAMIC_LDS = 10,
    AQL_SCRATCH_APERTURE = 11,
    AQL_LDS_APERTURE = 12,
    AQL_QUEUE = 13,
    AQL_HIDDEN_COUNT
};

#define AQL_ABSENT UINT32_MAX

struct aql_kernel {
    uint64_t descriptor_address;
    uint32_t lds_size;                 /* what it always takes */
    uint32_t lds_max;                  /* the GPU's, for one workgroup */
    uint32_t own_size;                 /* of the arguments in its source */
    uint32_t padded_size;              /* of a C struct that holds them */
    uint32_t all_size;                 /* with the hidden ones; at most AQL_CHUNK_SIZE */
    uint32_t hidden[AQL_HIDDEN_COUNT]; /* offsets, or AQL_ABSENT */
    uint32_t workgroup_max;
    uint32_t required_workgroup[3]; /* zeros for any */
    bool whole_workgroups;          /* it was compiled for grids that workgroups divide */
    bool dynamic_stack;             /* the compiler does not know how deep its calls go */
    uint32_t scratch_size;          /* for each work-item, without such a stack */
    uint32_t wave_size;             /* in work-items */
};

struct aql_launch {
    uint32_t grid[3]; /* in work-items */
    uint32_t workgroup[3];
    uint32_t dynamic_lds;
    const void *arguments;
    size_t arguments_size;
    uint32_t scratch_size;  /* for each work-item */
    uint64_t times_address; /* of a signal that gets the kernel's times, or 0 */
};

/* In bytes. */
uint32_t aql_hidden_size(enum aql_hidden which);

/* Whether everything that a launch writes lies within all_size. */
bool aql_kernel_is_sound(const struct aql_kernel *kernel);

/* 0, or -EINVAL with the reason in `text`. The hardware would answer a wrong launch by stopping the queue. */
int aql_check_launch(const struct aql_kernel *kernel, const struct aql_launch *launch, char *text, size_t size);

/* For the queue's maker, before the hardware sees it: empties the ring and fills in the rest of `pointers`. */
void aql_prepare(struct aql_ring *ring);

/* Each returns false, having changed nothing, while there is no room. Otherwise the caller rings the doorbell with
 * aql_doorbell_value(). One caller at a time. */

/* Takes a ticket. The launch has passed aql_check_launch(). */
bool aql_write_launch(struct aql_ring *ring, const struct aql_kernel *kernel, const struct aql_launch *launch);

/* Takes a ticket. `size` is a multiple of AQL_PACKET_SIZE, and at most a quarter of the ring. */
bool aql_write_packets(struct aql_ring *ring, const void *packets, size_t size);

/* Makes the GPU forget the code that it has cached, as it must after a load. Takes no ticket. */
bool aql_write_forget_code(struct aql_ring *ring);

uint64_t aql_doorbell_value(const struct aql_ring *ring);

/* False when the newest packet is one of the client's own, which may still run unseen once it has been read. */
bool aql_ends_in_ticket(const struct aql_ring *ring);

/* The last ticket that completed. Safe beside a writer. */
uint64_t aql_completed(const struct aql_ring *ring);
