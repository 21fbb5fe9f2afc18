/* Loads, stores and atomics of a wave's lanes, on LDS, scratch and the process's address space. */
#include "access.h"
#include "arithmetic.h"

#define MOST_WORDS 4
#define UNMAPPED (1ULL << 63)

/* The accesses of one instruction are joined where they are adjacent. */
struct batch {
    struct segment {
        uint64_t address;
        uint8_t *local;
        unsigned size;
    } segments[MOST_LANES * (MOST_WORDS + 1)];
    unsigned count;
};

static void add_segment(struct batch *batch, uint64_t address, uint8_t *local, unsigned size)
{
    struct segment *last = batch->count ? &batch->segments[batch->count - 1] : NULL;

    if (last && last->address + last->size == address && last->local + last->size == local)
        last->size += size;
    else
        batch->segments[batch->count++] = (struct segment){address, local, size};
}

/* The lanes' scratch is interleaved word by word. Beyond the wave's share lies nothing. */
static uint64_t scratch_address(const struct wave *wave, unsigned lane, uint32_t offset)
{
    const struct shader_launch *order = &wave->job->order;
    uint64_t within = ((uint64_t)(offset / 4) * wave->job->kernel.lanes + lane) * 4 + offset % 4;

    if (!order->packet.private_bytes || within >= order->scratch_wave_bytes)
        return UNMAPPED | offset;
    return order->scratch_address + (uint64_t)wave->scratch_slot * order->scratch_wave_bytes + within;
}

/* Beyond the workgroup's allocation, LDS reads as zero and is not written. */
static void move_lds(const struct wave *wave, uint32_t offset, uint8_t *local, unsigned size, bool write)
{
    unsigned limit = wave->job->kernel.lds_bytes, inside = offset < limit ? MIN(size, limit - offset) : 0;

    if (!write && inside < size)
        memset(local, 0, size);
    if (inside)
        memcpy(write ? wave->group->lds + offset : local, write ? local : wave->group->lds + offset, inside);
}

static bool move_lanes(const struct wave *wave, const struct access *access, uint8_t *bytes, bool write)
{
    struct batch batch;
    unsigned size = access->operation->bytes;

    batch.count = 0;
    FOR_EACH_LANE(lane, active_lanes(wave)) {
        uint64_t address = access->addresses[lane];
        uint8_t *local = bytes + lane * size;

        if (address >> 32 == LDS_APERTURE)
            move_lds(wave, address, local, size, write);
        else if (address >> 32 != SCRATCH_APERTURE)
            add_segment(&batch, address, local, size);
        else
            for (unsigned done = 0, part; done < size; done += part) {
                part = MIN(size - done, 4 - (address + done) % 4);
                add_segment(&batch, scratch_address(wave, lane, address + done), local + done, part);
            }
    }
    for (const struct segment *each = batch.segments; each < batch.segments + batch.count; each++)
        if (!transfer(wave->job, write ? SHADER_WRITE : SHADER_READ, each->address, each->local, each->size))
            return false;
    return true;
}

static uint32_t widen(const struct operation *operation, const uint8_t *bytes, uint32_t old)
{
    uint32_t value = operation->bytes == 1 ? bytes[0] : bytes[0] | bytes[1] << 8;

    if (operation->details & SIGNED)
        value = sign_extend(value, 8 * operation->bytes);
    if (operation->details & LOW_HALF)
        return (old & 0xffff0000) | (value & 0xffff);
    return operation->details & HIGH_HALF ? value << 16 | (old & 0xffff) : value;
}

static enum step load(struct wave *wave, const struct access *access)
{
    uint32_t words[MOST_LANES * MOST_WORDS];
    unsigned size = access->operation->bytes;

    if (!move_lanes(wave, access, (uint8_t *)words, false))
        return STEP_HELD;
    for (unsigned i = 0; 4 * i < size; i++) {
        uint32_t *target = vector_target(wave, access->target + i);

        FOR_EACH_LANE(lane, active_lanes(wave))
            target[lane] = size < 4 ? widen(access->operation, (uint8_t *)words + lane * size, target[lane])
                                    : words[lane * size / 4 + i];
    }
    return STEP_NEXT;
}

static enum step store(struct wave *wave, const struct access *access)
{
    uint32_t words[MOST_LANES * MOST_WORDS];
    unsigned size = access->operation->bytes, skipped = access->operation->details & HIGH_HALF ? 2 : 0;

    for (unsigned i = 0; 4 * i < size; i++) {
        const uint32_t *source = vector_source(wave, access->data + i);

        FOR_EACH_LANE(lane, active_lanes(wave))
            if (size < 4)
                memcpy((uint8_t *)words + lane * size, (const uint8_t *)&source[lane] + skipped, size);
            else
                words[lane * size / 4 + i] = source[lane];
    }
    return move_lanes(wave, access, (uint8_t *)words, true) ? STEP_NEXT : STEP_HELD;
}

static uint64_t combine(const struct operation *operation, uint64_t old, uint64_t data, uint64_t comparand)
{
    unsigned bits = 8 * operation->bytes;
    bool less = operation->details & SIGNED ? sign_extend(data, bits) < sign_extend(old, bits) : data < old;

    switch (operation->action) {
    case COMPARE_SWAP:
        return old == comparand ? data : old;
    case ADD:
        return old + data;
    case ADD_FLOAT:
        return bits == 32 ? from_F32(to_F32(old) + to_F32(data)) : from_F64(to_F64(old) + to_F64(data));
    case SUBTRACT:
        return old - data;
    case LEAST:
        return less ? data : old;
    case MOST:
        return less ? old : data;
    case AND:
        return old & data;
    case OR:
        return old | data;
    case XOR:
        return old ^ data;
    case INCREMENT:
        return old >= data ? 0 : old + 1;
    case DECREMENT:
        return !old || old > data ? data : old - 1;
    default:
        return data;
    }
}

static uint64_t lane_value(const struct wave *wave, unsigned name, unsigned lane, unsigned size)
{
    return vector_source(wave, name)[lane] | (size == 8 ? (uint64_t)vector_source(wave, name + 1)[lane] << 32 : 0);
}

/* *old comes in as a guess at the value in memory. */
static bool change(const struct wave *wave, const struct access *access, unsigned lane, uint64_t *old)
{
    const struct operation *operation = access->operation;
    uint64_t address = access->addresses[lane], data = lane_value(wave, access->data, lane, operation->bytes);
    uint64_t comparand = lane_value(wave, access->comparand, lane, operation->bytes), value;
    const struct shader_memory *memory = &wave->job->order.memory;
    uint64_t expected = *old;

    if (address >> 32 == LDS_APERTURE) {
        move_lds(wave, address, (uint8_t *)old, operation->bytes, false);
        value = combine(operation, *old, data, comparand);
        move_lds(wave, address, (uint8_t *)&value, operation->bytes, true);
        return true;
    }
    do {
        *old = expected;
        value = combine(operation, *old, data, comparand);
        if (!memory->exchange(memory->context, address, operation->bytes, &expected, value))
            return false;
    } while (expected != *old);
    return true;
}

static enum step atomic(struct wave *wave, const struct access *access)
{
    FOR_EACH_LANE(lane, active_lanes(wave) & ~wave->lanes_done) {
        uint64_t old = 0;

        if (!change(wave, access, lane, &old))
            return STEP_HELD;
        for (unsigned i = 0; access->returns && i < access->operation->bytes / 4; i++)
            vector_target(wave, access->target + i)[lane] = i ? old >> 32 : old;
        wave->lanes_done |= 1ULL << lane;
    }
    wave->lanes_done = 0;
    return STEP_NEXT;
}

/* On gfx1100 the halves of a wave64 permute apart. */
static enum step permute_lanes(struct wave *wave, const struct access *access)
{
    uint32_t results[MOST_LANES] = {0}, *target = vector_target(wave, access->target);
    const uint32_t *source = vector_source(wave, access->data);
    unsigned span = wave->job->generation == GFX9 ? 64 : 32;
    uint64_t active = active_lanes(wave);

    FOR_EACH_LANE(lane, active) {
        unsigned other = lane / span * span + access->addresses[lane] / 4 % span;

        if (access->operation->action == PUSH)
            results[other] = source[lane];
        else if (active >> other & 1)
            results[lane] = source[other];
    }
    FOR_EACH_LANE(lane, active)
        target[lane] = results[lane];
    return STEP_NEXT;
}

enum step access_run(struct wave *wave, const struct access *access)
{
    enum action action = access->operation->action;

    if (action == PUSH || action == PULL)
        return permute_lanes(wave, access);
    if (action == LOAD)
        return load(wave, access);
    return action == STORE ? store(wave, access) : atomic(wave, access);
}
