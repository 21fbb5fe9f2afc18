#include "client/lib/broker/pool.h"

#include "client/lib/broker/retire.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    ALIGNMENT = 256,
    BLOCK_MIN = 64 << 10,
    BLOCK_MAX = 256 << 20,
    GROWTH_PART = 4, /* a new block adds at most a quarter to the pool, so little of what is charged lies unused */
    BINS = 32,
};

/* Everything here is guarded by broker.lock. */

struct pool_range {
    TAILQ_ENTRY(pool_range) in_block; /* by offset */
    LIST_ENTRY(pool_range) in_bin;    /* while it is free */
    struct block *block;
    uint64_t offset, size;
    bool is_free;
};

struct block {
    struct lease_resource resource;
    struct pool *pool;
    struct gpuvalet_buffer *buffer; /* NULL once freed; the rest stays until no range is retired */
    TAILQ_HEAD(ranges, pool_range) ranges;
    size_t buffers, retired;
    uint64_t untouched_from;
};

/* For one kind of memory on one GPU. */
struct pool {
    struct lease_resource resource;
    LIST_ENTRY(pool) entry;
    size_t gpu;
    enum gpuvalet_memory memory;
    uint64_t size;
    LIST_HEAD(, pool_range) bins[BINS]; /* bin N has the free ranges from 2^N bytes to below twice that */
};

static void add_resource(struct gpuvalet_lease *lease, struct lease_resource *resource, void (*abandon)(void *object))
{
    *resource = (struct lease_resource){.object = resource, .abandon = abandon};
    LIST_INSERT_HEAD(&lease->broker.resources, resource, entry);
}

static void pool_abandon(void *object)
{
    struct pool *pool = object;

    LIST_REMOVE(pool, entry);
    free(pool);
}

static void block_abandon(void *object)
{
    struct block *block = object;

    for (struct pool_range *range = TAILQ_FIRST(&block->ranges), *next; range; range = next) {
        next = TAILQ_NEXT(range, in_block);
        free(range);
    }
    free(block);
}

static struct pool *pool_for(const struct gpuvalet_buffer *buffer)
{
    struct pool *pool;

    LIST_FOREACH(pool, &buffer->lease->broker.pools, entry)
        if (pool->gpu == buffer->gpu && pool->memory == buffer->memory)
            return pool;
    if (!(pool = calloc(1, sizeof(*pool))))
        return NULL;
    pool->gpu = buffer->gpu;
    pool->memory = buffer->memory;
    LIST_INSERT_HEAD(&buffer->lease->broker.pools, pool, entry);
    add_resource(buffer->lease, &pool->resource, pool_abandon);
    return pool;
}

static size_t bin_of(uint64_t size)
{
    return (size_t)(63 - __builtin_clzll(size));
}

static void put_in_bin(struct pool_range *range)
{
    range->is_free = true;
    LIST_INSERT_HEAD(&range->block->pool->bins[bin_of(range->size)], range, in_bin);
}

/* Only the first of each bin is tried, which fits for certain in all bins but the lowest. */
static struct pool_range *find_free(const struct pool *pool, uint64_t size)
{
    for (size_t bin = bin_of(size); bin < BINS; bin++)
        if (!LIST_EMPTY(&pool->bins[bin]) && LIST_FIRST(&pool->bins[bin])->size >= size)
            return LIST_FIRST(&pool->bins[bin]);
    return NULL;
}

/* Without memory for the rest of the range, the buffer takes all of it. */
static void take(struct pool_range *range, uint64_t size, struct gpuvalet_buffer *buffer, bool *used)
{
    struct block *block = range->block;
    struct pool_range *rest = range->size > size ? malloc(sizeof(*rest)) : NULL;

    assert(block->buffer);
    LIST_REMOVE(range, in_bin);
    range->is_free = false;
    if (rest) {
        *rest = (struct pool_range){.block = block, .offset = range->offset + size, .size = range->size - size};
        range->size = size;
        TAILQ_INSERT_AFTER(&block->ranges, range, rest, in_block);
        put_in_bin(rest);
    }
    *used = range->offset < block->untouched_from;
    block->untouched_from = MAX(block->untouched_from, range->offset + size);
    block->buffers++;
    buffer->range = range;
    buffer->block = block->buffer;
    buffer->address = block->buffer->address + range->offset;
    buffer->mappable = block->buffer->mappable;
}

/* The new block's one range. */
static struct pool_range *add_block(struct pool *pool, struct gpuvalet_buffer *memory)
{
    struct block *block = malloc(sizeof(*block));
    struct pool_range *range = block ? malloc(sizeof(*range)) : NULL;

    if (!range) {
        free(block);
        return NULL;
    }
    *block = (struct block){.pool = pool, .buffer = memory};
    *range = (struct pool_range){.block = block, .size = memory->size};
    TAILQ_INIT(&block->ranges);
    TAILQ_INSERT_HEAD(&block->ranges, range, in_block);
    put_in_bin(range);
    pool->size += memory->size;
    add_resource(memory->lease, &block->resource, block_abandon);
    return range;
}

/* Near the quota, blocks get smaller. */
static int allocate_block(const struct gpuvalet_buffer *buffer, uint64_t pool_size, struct gpuvalet_buffer **memory)
{
    uint64_t size = BLOCK_MIN;
    int r;

    while (size < buffer->size || (size < BLOCK_MAX && 2 * size <= pool_size / GROWTH_PART))
        size *= 2;
    do
        r = buffer_new_own(buffer->lease, buffer->gpu, buffer->memory, size, true, memory);
    while ((r == -EDQUOT || r == -ENOMEM) && (size /= 2) >= MAX(buffer->size, BLOCK_MIN));
    return r;
}

/* 1 if it has found room, and otherwise 0 and the pool's size. `memory` is a new block, or NULL. */
static int try_to_place(struct gpuvalet_buffer *buffer, struct gpuvalet_buffer *memory, bool *used, uint64_t *pool_size)
{
    uint64_t size = roundup(buffer->size, (uint64_t)ALIGNMENT);
    struct pool_range *range = NULL;

    pthread_mutex_lock(&buffer->lease->broker.lock);
    struct pool *pool = pool_for(buffer);
    if (pool) {
        range = memory ? add_block(pool, memory) : find_free(pool, size);
        *pool_size = pool->size;
    }
    if (range)
        take(range, size, buffer, used);
    pthread_mutex_unlock(&buffer->lease->broker.lock);
    return !pool || (memory && !range) ? client_fail_memory() : range != NULL;
}

int pool_place(struct gpuvalet_buffer *buffer, bool *used)
{
    struct gpuvalet_buffer *memory = NULL;
    uint64_t pool_size = 0;

    retire_collect(buffer->lease);
    int r = try_to_place(buffer, NULL, used, &pool_size);
    if (r != 0)
        return MIN(r, 0);
    r = allocate_block(buffer, pool_size, &memory);
    /* A refusal comes only after a wait for what was retired, which may have left room in a block. */
    if (r < 0)
        return try_to_place(buffer, NULL, used, &pool_size) > 0 ? 0 : r;
    r = try_to_place(buffer, memory, used, &pool_size);
    if (r < 0)
        buffer_free_own(memory);
    return MIN(r, 0);
}

/* `second` follows `first`, and neither is in a bin. */
static void merge(struct pool_range *first, struct pool_range *second)
{
    first->size += second->size;
    TAILQ_REMOVE(&first->block->ranges, second, in_block);
    free(second);
}

static void make_free(struct pool_range *range)
{
    struct pool_range *before = TAILQ_PREV(range, ranges, in_block);
    struct pool_range *after = TAILQ_NEXT(range, in_block);

    if (after && after->is_free) {
        LIST_REMOVE(after, in_bin);
        merge(range, after);
    }
    if (before && before->is_free) {
        LIST_REMOVE(before, in_bin);
        merge(before, range);
        range = before;
    }
    put_in_bin(range);
}

/* A range that is released early stays taken for as long as its block lasts. */
static void release_range(struct gpuvalet_lease *lease, uint64_t what, bool early)
{
    struct pool_range *range = (struct pool_range *)(uintptr_t)what; // NOLINT(performance-no-int-to-ptr)
    struct block *block = range->block;

    pthread_mutex_lock(&lease->broker.lock);
    block->retired--;
    if (block->buffer && !early) {
        make_free(range);
    } else if (!block->buffer && block->retired == 0) {
        LIST_REMOVE(&block->resource, entry);
        block_abandon(block);
    }
    pthread_mutex_unlock(&lease->broker.lock);
}

/* Returns the block's memory, to be freed. */
static struct gpuvalet_buffer *close_block(struct block *block)
{
    struct gpuvalet_buffer *memory = block->buffer;
    struct pool_range *range;

    TAILQ_FOREACH(range, &block->ranges, in_block)
        if (range->is_free)
            LIST_REMOVE(range, in_bin);
    block->pool->size -= memory->size;
    block->buffer = NULL;
    return memory;
}

/* An empty block does not wait for its retired ranges, or a program that has freed every buffer could keep VRAM. */
void pool_give_back(struct gpuvalet_lease *lease, struct pool_range *range)
{
    struct block *block = range->block;

    pthread_mutex_lock(&lease->broker.lock);
    block->retired++;
    struct gpuvalet_buffer *memory = --block->buffers == 0 ? close_block(block) : NULL;
    pthread_mutex_unlock(&lease->broker.lock);
    retire(lease, release_range, (uintptr_t)range);
    if (memory)
        buffer_free_own(memory);
}
