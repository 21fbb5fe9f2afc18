#include "proto/ring/aql.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum {
    TYPE_VENDOR = 0,
    TYPE_INVALID = 1,
    TYPE_DISPATCH = 2,
    TYPE_BARRIER = 3,
    /* Waits for all earlier packets, and makes memory agree with the whole system before and after. */
    IN_ORDER = 1 << 8 | 2 << 9 | 2 << 11,
    VENDOR_PM4 = 1,
    VENDOR_WORDS_AFTER_JUMP = 10,

    PM4_INDIRECT_BUFFER = 0x3f,
    PM4_BUFFER_VALID = 1 << 23,
    PM4_ACQUIRE_MEMORY = 0x58,
    GFX9_ALL_CACHES = 1 << 18 | 1 << 22 | 1 << 23 | 1 << 27 | 1 << 29,
    GFX10_ALL_CACHES = 1 << 0 | 1 << 4 | 1 << 5 | 1 << 7 | 1 << 8 | 1 << 9 | 1 << 14 | 1 << 15,
    GFX1250_ALL_CACHES = 1 << 0 | 2 << 4 | 1 << 7 | 1 << 8 | 1 << 14 | 1 << 15,

    /* The high halves of the addresses that KFD gives them from gfx9 on. */
    LDS_APERTURE = 0x10000,
    SCRATCH_APERTURE = 0x20000,
    FEATURE_DISPATCH = 1,
    PROPERTY_64_BIT = 2,
    PROPERTY_TIMESTAMPS = 8,
};

struct packet {
    uint16_t header, setup;
    union {
        struct {
            uint16_t workgroup[4];
            uint32_t grid[3], scratch_size, lds_size;
        };
        uint32_t jump[7];
    };
    uint64_t descriptor_address, arguments_address, unused, signal_address;
};

_Static_assert(sizeof(struct packet) == AQL_PACKET_SIZE, "the layout is the firmware's");

static uint32_t pm4_header(uint32_t opcode, uint32_t words)
{
    return 3U << 30 | (words - 2) << 16 | opcode << 8;
}

static uint32_t cache_command_words(const struct aql_ring *ring)
{
    return ring->gfx_target_version < 100000 ? 7 : 8;
}

/* As the driver's own emit_mem_sync: every cache, over all addresses. */
static void prepare_cache_commands(struct aql_ring *ring)
{
    uint32_t *words = ring->pointers->cache_commands;

    words[0] = pm4_header(PM4_ACQUIRE_MEMORY, cache_command_words(ring));
    words[2] = 0xffffffff;
    words[3] = 0xffffff;
    words[6] = 10; /* how often it looks whether they are done */
    if (ring->gfx_target_version < 100000)
        words[1] = GFX9_ALL_CACHES;
    else
        words[7] = ring->gfx_target_version < 120500 ? GFX10_ALL_CACHES : GFX1250_ALL_CACHES;
}

void aql_prepare(struct aql_ring *ring)
{
    struct aql_pointers *pointers = ring->pointers;

    for (uint32_t offset = 0; offset < ring->size; offset += AQL_PACKET_SIZE)
        ring->packets[offset] = TYPE_INVALID;
    pointers->features = FEATURE_DISPATCH;
    pointers->ring_packets = ring->size / AQL_PACKET_SIZE;
    pointers->lds_aperture = LDS_APERTURE;
    pointers->scratch_aperture = SCRATCH_APERTURE;
    pointers->read_offset = offsetof(struct aql_pointers, read);
    /* Always, as on HIP's queues. */
    pointers->properties = PROPERTY_64_BIT | PROPERTY_TIMESTAMPS;
    /* As in AMD's runtime, which lowers them only to take the memory back. Older firmware ignores them. */
    pointers->scratch_last_packet = pointers->alternate_last_packet = UINT64_MAX;
    pointers->signal.kind = pointers->inactive.kind = AQL_SIGNAL_OF_USER;
    pointers->inactive_address = ring->pointers_address + offsetof(struct aql_pointers, inactive);
    prepare_cache_commands(ring);
}

static bool has_room(const struct aql_ring *ring, size_t packets)
{
    uint64_t read = atomic_load(&ring->pointers->read);

    return atomic_load(&ring->pointers->write) - read + packets < ring->size / AQL_PACKET_SIZE;
}

/* The firmware may look at a slot at any time, so its first word comes last. */
static void append(struct aql_ring *ring, const void *packet)
{
    uint64_t write = atomic_load(&ring->pointers->write);
    uint32_t *slot = (uint32_t *)(void *)(ring->packets + write * AQL_PACKET_SIZE % ring->size);
    uint32_t first;

    memcpy(&first, packet, sizeof(first));
    memcpy(slot + 1, (const char *)packet + sizeof(first), AQL_PACKET_SIZE - sizeof(first));
    __atomic_store_n(slot, first, __ATOMIC_RELEASE);
    atomic_store(&ring->pointers->write, write + 1);
}

static void append_with_ticket(struct aql_ring *ring, struct packet *packet)
{
    packet->signal_address = ring->pointers_address + offsetof(struct aql_pointers, signal);
    atomic_store(&ring->pointers->submitted, ++ring->submitted);
    append(ring, packet);
}

static bool reserve_arguments(struct aql_ring *ring, uint32_t size, uint32_t *offset)
{
    if (size >= AQL_CHUNK_SIZE - ring->chunk_used) {
        uint32_t next = (ring->chunk + 1) % AQL_CHUNKS;

        if (aql_completed(ring) < ring->chunk_tickets[next])
            return false;
        ring->chunk = next;
        ring->chunk_used = 0;
    }
    *offset = ring->chunk * AQL_CHUNK_SIZE + ring->chunk_used;
    ring->chunk_used += (size + AQL_ARGUMENTS_ALIGNMENT - 1) / AQL_ARGUMENTS_ALIGNMENT * AQL_ARGUMENTS_ALIGNMENT;
    ring->chunk_tickets[ring->chunk] = ring->submitted + 1;
    return true;
}

static uint16_t dimensions_of(const struct aql_launch *launch)
{
    uint16_t count = 3;

    while (count > 1 && launch->grid[count - 1] == 1 && launch->workgroup[count - 1] == 1)
        count--;
    return count;
}

static void write_arguments(const struct aql_ring *ring, uint8_t *to, const struct aql_kernel *kernel,
                            const struct aql_launch *launch)
{
    uint64_t values[AQL_HIDDEN_COUNT] = {
        [AQL_DIMENSIONS] = dimensions_of(launch),  [AQL_DYNAMIC_LDS] = launch->dynamic_lds,
        [AQL_SCRATCH_APERTURE] = SCRATCH_APERTURE, [AQL_LDS_APERTURE] = LDS_APERTURE,
        [AQL_QUEUE] = ring->pointers_address,
    };

    for (size_t axis = 0; axis < 3; axis++) {
        values[AQL_BLOCK_COUNT + axis] = launch->grid[axis] / launch->workgroup[axis];
        values[AQL_GROUP_SIZE + axis] = launch->workgroup[axis];
        values[AQL_REMAINDER + axis] = launch->grid[axis] % launch->workgroup[axis];
    }
    memset(to, 0, kernel->all_size);
    if (kernel->own_size > 0)
        memcpy(to, launch->arguments, kernel->own_size);
    for (enum aql_hidden which = 0; which < AQL_HIDDEN_COUNT; which++)
        if (kernel->hidden[which] != AQL_ABSENT)
            memcpy(to + kernel->hidden[which], &values[which], aql_hidden_size(which));
}

bool aql_write_launch(struct aql_ring *ring, const struct aql_kernel *kernel, const struct aql_launch *launch)
{
    struct packet packet = {.header = TYPE_DISPATCH | IN_ORDER, .setup = dimensions_of(launch)};
    uint32_t offset;

    if (!has_room(ring, launch->times_address ? 2 : 1) || !reserve_arguments(ring, kernel->all_size, &offset))
        return false;
    write_arguments(ring, ring->arguments + offset, kernel, launch);
    for (size_t axis = 0; axis < 3; axis++) {
        packet.workgroup[axis] = (uint16_t)launch->workgroup[axis];
        packet.grid[axis] = launch->grid[axis];
    }
    packet.lds_size = kernel->lds_size + launch->dynamic_lds;
    packet.descriptor_address = kernel->descriptor_address;
    packet.arguments_address = ring->arguments_address + offset;
    packet.scratch_size = launch->scratch_size;
    /* A packet has one signal, and the next ticket would overwrite the times in the tickets' own. */
    if (launch->times_address) {
        packet.signal_address = launch->times_address;
        append(ring, &packet);
        packet = (struct packet){.header = TYPE_BARRIER | IN_ORDER};
    }
    append_with_ticket(ring, &packet);
    return true;
}

bool aql_write_packets(struct aql_ring *ring, const void *packets, size_t size)
{
    if (!has_room(ring, size / AQL_PACKET_SIZE + 1))
        return false;
    for (size_t offset = 0; offset < size; offset += AQL_PACKET_SIZE)
        append(ring, (const char *)packets + offset);
    append_with_ticket(ring, &(struct packet){.header = TYPE_BARRIER | IN_ORDER});
    return true;
}

bool aql_write_forget_code(struct aql_ring *ring)
{
    uint64_t commands = ring->pointers_address + offsetof(struct aql_pointers, cache_commands);
    struct packet packet = {
        .header = TYPE_VENDOR | IN_ORDER,
        .setup = VENDOR_PM4,
        .jump = {pm4_header(PM4_INDIRECT_BUFFER, 4), (uint32_t)commands, (uint32_t)(commands >> 32),
                 cache_command_words(ring) | PM4_BUFFER_VALID, VENDOR_WORDS_AFTER_JUMP},
    };

    if (!has_room(ring, 1))
        return false;
    append(ring, &packet);
    return true;
}

uint64_t aql_doorbell_value(const struct aql_ring *ring)
{
    return atomic_load(&ring->pointers->write) - 1;
}

uint64_t aql_completed(const struct aql_ring *ring)
{
    return -(uint64_t)atomic_load(&ring->pointers->signal.value);
}

bool aql_ends_in_ticket(const struct aql_ring *ring)
{
    uint64_t write = atomic_load(&ring->pointers->write);
    struct packet newest;

    memcpy(&newest, ring->packets + (write - 1) * AQL_PACKET_SIZE % ring->size, sizeof(newest));
    return write == 0 || newest.signal_address == ring->pointers_address + offsetof(struct aql_pointers, signal);
}

#define REFUSE(...) ((void)snprintf(text, size, __VA_ARGS__), -EINVAL)

uint32_t aql_hidden_size(enum aql_hidden which)
{
    if (which == AQL_QUEUE)
        return 8;
    return which >= AQL_GROUP_SIZE && which <= AQL_DIMENSIONS ? 2 : 4;
}

bool aql_kernel_is_sound(const struct aql_kernel *kernel)
{
    for (enum aql_hidden which = 0; which < AQL_HIDDEN_COUNT; which++) {
        uint64_t offset = kernel->hidden[which];

        if (offset != AQL_ABSENT && (offset < kernel->own_size || offset + aql_hidden_size(which) > kernel->all_size))
            return false;
    }
    return kernel->own_size <= kernel->all_size && kernel->all_size <= AQL_CHUNK_SIZE &&
           kernel->lds_size <= kernel->lds_max && kernel->workgroup_max <= AQL_WORKGROUP_MAX;
}

static int check_axis(const struct aql_kernel *kernel, const struct aql_launch *launch, size_t axis, char *text,
                      size_t size)
{
    uint32_t grid = launch->grid[axis];
    uint32_t workgroup = launch->workgroup[axis];
    uint32_t required = kernel->required_workgroup[axis];
    char name = "xyz"[axis];

    if (grid == 0 || workgroup == 0)
        return REFUSE("the grid and the workgroup need at least one work-item in %c", name);
    if (workgroup > kernel->workgroup_max)
        return REFUSE("its workgroups hold at most %u work-items, not %u in %c", kernel->workgroup_max, workgroup,
                      name);
    if (required != 0 && workgroup != required)
        return REFUSE("it was compiled for workgroups of %u in %c, not %u", required, name, workgroup);
    if (kernel->whole_workgroups && grid % workgroup != 0)
        return REFUSE("it was compiled for whole workgroups, and a grid of %u work-items in %c is no multiple of %u",
                      grid, name, workgroup);
    return 0;
}

int aql_check_launch(const struct aql_kernel *kernel, const struct aql_launch *launch, char *text, size_t size)
{
    uint32_t items = 1;

    for (size_t axis = 0; axis < 3; axis++) {
        int r = check_axis(kernel, launch, axis, text, size);
        if (r < 0)
            return r;
        items *= launch->workgroup[axis];
    }
    if (items > kernel->workgroup_max)
        return REFUSE("its workgroups hold at most %u work-items, not %u", kernel->workgroup_max, items);
    if (launch->dynamic_lds > kernel->lds_max - kernel->lds_size)
        return REFUSE("it takes %u bytes of LDS itself, so %u more do not fit the GPU's %u", kernel->lds_size,
                      launch->dynamic_lds, kernel->lds_max);
    if (launch->arguments_size < kernel->own_size || launch->arguments_size > kernel->padded_size)
        return REFUSE("it takes %u bytes of arguments, not %zu", kernel->own_size, launch->arguments_size);
    return 0;
}
