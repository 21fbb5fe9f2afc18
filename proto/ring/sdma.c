#include "proto/ring/sdma.h"

#include <string.h>
#include <sys/param.h>

enum {
    OP_COPY_LINEAR = 1,
    OP_FENCE = 5,
    OP_TRAP = 6,
    OP_POLL = 8,
    OP_FILL = 11,
    OP_GLOBAL_TIMESTAMP = 13 | 2 << 8,
    OP_USER_CACHE_CONTROL = 17 | 1 << 8,

    COPY_WORDS = 7,
    FILL_WORDS = 5,
    FENCE_WORDS = 4,
    TRAP_WORDS = 2,
    CACHE_WORDS = 5,
    POLL_WORDS = 6,
    TIMESTAMP_WORDS = 3,
    AWAIT_WORDS = 3 * FENCE_WORDS + 2 * POLL_WORDS,

    POLL_AT_MOST = 2 << 28,
    POLL_AT_LEAST = 5 << 28,
    POLL_FOR_EVER = 0xfff << 16 | 4, /* the retries, and the interval between them */

    FENCE_UNCACHED = 3 << 16,
    FENCE_SYSTEM_MEMORY = 1 << 20,
    CACHE_WRITE_BACK = 1 << 15 | 1 << 6,                   /* L2, scalar */
    CACHE_INVALIDATE = 1 << 14 | 1 << 9 | 1 << 8 | 1 << 7, /* L2, L1, vector, scalar */

    BATCH_PACKETS_MAX = 16,
    PADDED_BATCH_SIZE = 256,

    GFX900 = 90000,
    GFX904 = 90004,
    GFX90A = 90010,
    GFX90C = 90012,
    GFX1010 = 100100,
};

#define FILL_BY_WORDS (2U << 30)
#define POLL_MEMORY (1U << 31)
#define TOP_BIT (1U << 31)

uint32_t sdma_version_of(uint32_t gfx_target_version)
{
    /* Before gfx9 doorbells and counts differ, and gfx12.5 changes the packets again. */
    if (gfx_target_version < 90000 || gfx_target_version >= 120100)
        return 0;
    return gfx_target_version / 10000 - 9 + SDMA_VERSION_MIN;
}

/* As BlitSdma::Initialize in AMD's runtime, which finds that the flush misbehaves on gfx10.1. */
bool sdma_wants_hdp_flush(uint32_t gfx_target_version, bool xgmi_to_cpu)
{
    return !xgmi_to_cpu && gfx_target_version / 100 != GFX1010 / 100;
}

uint32_t sdma_packets_max(const struct sdma_ring *ring)
{
    return ring->size / 4;
}

static uint32_t *put_address(uint32_t *at, uint64_t address)
{
    *at++ = (uint32_t)address;
    *at++ = (uint32_t)(address >> 32);
    return at;
}

/* Version 7 takes an eighth word only with a header bit for compression, which stays clear. */
static uint32_t *put_copy(uint32_t *at, uint64_t to, uint64_t from, uint32_t size)
{
    *at++ = OP_COPY_LINEAR;
    *at++ = size - 1;
    *at++ = 0;
    return put_address(put_address(at, from), to);
}

static uint32_t *put_fill(uint32_t *at, uint64_t to, uint32_t pattern, uint32_t size)
{
    *at++ = OP_FILL | FILL_BY_WORDS;
    at = put_address(at, to);
    *at++ = pattern;
    *at++ = size - 1;
    return at;
}

static uint32_t *put_fence(uint32_t *at, uint32_t version, uint64_t address, uint32_t value)
{
    *at++ = OP_FENCE | (version >= 5 ? FENCE_UNCACHED : 0U) | (version >= 7 ? FENCE_SYSTEM_MEMORY : 0U);
    at = put_address(at, address);
    *at++ = value;
    return at;
}

static uint32_t *put_timestamp(uint32_t *at, uint64_t address)
{
    *at++ = OP_GLOBAL_TIMESTAMP;
    return put_address(at, address);
}

static uint32_t *put_poll(uint32_t *at, uint64_t address, uint32_t comparison, uint32_t value)
{
    *at++ = OP_POLL | POLL_MEMORY | comparison;
    at = put_address(at, address);
    *at++ = value;
    *at++ = UINT32_MAX;
    *at++ = POLL_FOR_EVER;
    return at;
}

/* A rare fault, for which AMD's runtime waits on the host (BlitSdma::SubmitCommand). */
static bool polls_may_end_early(const struct sdma_ring *ring)
{
    return ring->gfx_target_version / 100 == GFX900 / 100 && ring->gfx_target_version != GFX90A;
}

bool sdma_can_await(const struct sdma_ring *ring, uint32_t ticket)
{
    return !polls_may_end_early(ring) && -ticket > DEPENDENCY_WINDOW;
}

/* The counter of a low ticket may not have wrapped yet, and one that counts down starts at 0. Either would pass the
 * comparison, so the first poll waits until the counter is in the ticket's half. */
static uint32_t *put_await(uint32_t *at, uint32_t version, const struct dependency *dependency)
{
    uint64_t note = dependency->note_address;
    uint32_t ticket = dependency->ticket;
    uint32_t highest = ticket <= DEPENDENCY_WINDOW ? TOP_BIT : UINT32_MAX;

    at = put_fence(at, version, note + offsetof(struct dependency_note, ticket), ticket);
    at = put_fence(at, version, note + offsetof(struct dependency_note, queue), dependency->queue);
    if (dependency->counts_down) {
        at = put_poll(at, dependency->counter_address, POLL_AT_LEAST, -highest);
        at = put_poll(at, dependency->counter_address, POLL_AT_MOST, -ticket);
    } else {
        at = put_poll(at, dependency->counter_address, POLL_AT_MOST, highest);
        at = put_poll(at, dependency->counter_address, POLL_AT_LEAST, ticket);
    }
    return put_fence(at, version, note + offsetof(struct dependency_note, queue), 0);
}

/* A form of the poll packet that has no operands: hdp_flush_cmd in AMD's runtime. */
static uint32_t *put_hdp_flush(uint32_t *at, const struct sdma_ring *ring)
{
    static const uint32_t packet[POLL_WORDS] = {OP_POLL, 0, TOP_BIT};

    if (!ring->hdp_flush)
        return at;
    memcpy(at, packet, sizeof(packet));
    return at + POLL_WORDS;
}

static bool shares_caches(const struct sdma_ring *ring)
{
    return ring->version >= 5;
}

static uint32_t *put_cache_control(uint32_t *at, const struct sdma_ring *ring, uint32_t actions)
{
    if (!shares_caches(ring))
        return at;
    memset(at, 0, CACHE_WORDS * sizeof(*at));
    at[0] = OP_USER_CACHE_CONTROL;
    at[2] = actions << 16;
    return at + CACHE_WORDS;
}

/* The driver ignores an interrupt unless the event's mailbox was written first. */
static void put_completion(uint32_t *at, const struct sdma_ring *ring, uint64_t ticket)
{
    at = put_fence(at, ring->version, ring->pointers_address + offsetof(struct sdma_pointers, fence), (uint32_t)ticket);
    at = put_fence(at, ring->version, ring->mailbox_address, ring->event_id);
    at[0] = OP_TRAP;
    at[1] = ring->event_id;
}

static uint32_t packets_in_batch(const struct sdma_job *job)
{
    uint64_t packets = job->size / SDMA_PACKET_SPAN + (job->size % SDMA_PACKET_SPAN != 0);

    return packets < BATCH_PACKETS_MAX ? (uint32_t)packets : BATCH_PACKETS_MAX;
}

static uint32_t packets_size(const struct sdma_ring *ring, const struct sdma_job *job)
{
    uint32_t words = 2 * FENCE_WORDS + TRAP_WORDS + (shares_caches(ring) ? 2 * CACHE_WORDS : 0);

    if (ring->hdp_flush)
        words += POLL_WORDS;
    if (job->times_address && !job->begun)
        words += TIMESTAMP_WORDS;
    if (job->times_address && job->size <= (uint64_t)BATCH_PACKETS_MAX * SDMA_PACKET_SPAN)
        words += TIMESTAMP_WORDS;
    if (job->kind == SDMA_AWAIT)
        return 4 * (words + AWAIT_WORDS);
    if (job->kind == SDMA_PACKETS)
        return 4 * words + (uint32_t)job->size;
    return 4 * (words + packets_in_batch(job) * (job->kind == SDMA_COPY ? COPY_WORDS : FILL_WORDS));
}

/* Some engines need 64 words in each submission, as BlitSdma::Initialize says in AMD's runtime. */
static uint32_t batch_size(const struct sdma_ring *ring, const struct sdma_job *job)
{
    uint32_t target = ring->gfx_target_version;
    bool padded = (target >= GFX900 && target <= GFX904) || target == GFX90C;

    return MAX(packets_size(ring, job), padded ? (uint32_t)PADDED_BATCH_SIZE : 0);
}

/* One no-op, whose header counts the words after it. */
static void put_padding(uint32_t *at, uint32_t size)
{
    if (size == 0)
        return;
    memset(at, 0, size);
    at[0] = (size / 4 - 1) << 16;
}

static uint32_t *put_work(uint32_t *at, struct sdma_job *job)
{
    if (job->kind == SDMA_PACKETS && job->size > 0) {
        memcpy(at, job->packets, job->size);
        at += job->size / 4;
        job->size = 0;
    }
    for (uint32_t left = packets_in_batch(job); left > 0; left--) {
        uint32_t size = job->size < SDMA_PACKET_SPAN ? (uint32_t)job->size : SDMA_PACKET_SPAN;

        at =
            job->kind == SDMA_COPY ? put_copy(at, job->to, job->from, size) : put_fill(at, job->to, job->pattern, size);
        job->to += size;
        job->from += size;
        job->size -= size;
    }
    return at;
}

/* No later batch is longer than the first and a timestamp. */
static uint32_t longest_batch(const struct sdma_ring *ring, const struct sdma_job *job)
{
    return batch_size(ring, job) + (job->times_address ? 4 * TIMESTAMP_WORDS : 0);
}

static uint64_t all_batches_size(const struct sdma_ring *ring, const struct sdma_job *job)
{
    uint64_t later = job->size > 0 ? (job->size - 1) / ((uint64_t)BATCH_PACKETS_MAX * SDMA_PACKET_SPAN) : 0;

    return (1 + later) * longest_batch(ring, job);
}

/* The padding at the ring's end is shorter than a batch. */
bool sdma_fits_ring(const struct sdma_ring *ring, const struct sdma_job *job)
{
    return all_batches_size(ring, job) + longest_batch(ring, job) < ring->size;
}

bool sdma_has_room(const struct sdma_ring *ring, const struct sdma_job *job)
{
    uint64_t write = atomic_load_explicit(&ring->pointers->write, memory_order_relaxed) & ~(uint64_t)3;
    uint64_t read = atomic_load_explicit(&ring->pointers->read, memory_order_acquire);
    uint64_t size = all_batches_size(ring, job);
    uint32_t padding = (write & (ring->size - 1)) + size > ring->size ? longest_batch(ring, job) : 0;

    return write + padding + size - read < ring->size;
}

bool sdma_write_batch(struct sdma_ring *ring, struct sdma_job *job)
{
    uint64_t write = atomic_load_explicit(&ring->pointers->write, memory_order_relaxed) & ~(uint64_t)3;
    uint64_t read = atomic_load_explicit(&ring->pointers->read, memory_order_acquire);
    uint32_t offset = (uint32_t)write & (ring->size - 1);
    uint32_t size = batch_size(ring, job);
    /* No batch straddles the ring's end. Zero words are no-ops. */
    uint32_t padding = offset + size > ring->size ? ring->size - offset : 0;

    /* The engine would take a full ring for an empty one. */
    if (write + padding + size - read >= ring->size)
        return false;
    memset(ring->words + offset / 4, 0, padding);

    uint32_t *at = ring->words + (padding ? 0 : offset / 4);
    uint32_t used = packets_size(ring, job);
    put_padding(at + used / 4, size - used);
    if (job->times_address && !job->begun)
        at = put_timestamp(at, job->times_address + offsetof(struct sdma_times, start));
    job->begun = true;
    at = put_hdp_flush(at, ring);
    at = put_cache_control(at, ring, CACHE_WRITE_BACK | CACHE_INVALIDATE);
    at = job->kind == SDMA_AWAIT ? put_await(at, ring->version, job->dependency) : put_work(at, job);
    at = put_cache_control(at, ring, CACHE_WRITE_BACK);
    if (job->times_address && job->size == 0)
        at = put_timestamp(at, job->times_address + offsetof(struct sdma_times, end));
    put_completion(at, ring, atomic_fetch_add(&ring->submitted, 1) + 1);
    /* Some engines poll this pointer and need no doorbell. */
    atomic_store(&ring->pointers->write, write + padding + size);
    return true;
}

uint64_t sdma_completed(const struct sdma_ring *ring)
{
    uint32_t fence = atomic_load(&ring->pointers->fence);
    uint64_t submitted = atomic_load(&ring->submitted);
    uint32_t pending = (uint32_t)submitted - fence;

    return pending <= submitted ? submitted - pending : 0;
}
