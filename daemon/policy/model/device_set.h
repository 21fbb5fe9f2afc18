/* A set of devices, by slot: PARTITIONS_PER_GPU times the GPU's slot, plus the partition's index. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    GPU_SLOTS = 64,
    PARTITIONS_PER_GPU = 8,
    DEVICE_SLOTS = GPU_SLOTS * PARTITIONS_PER_GPU
};

struct device_set {
    uint64_t words[DEVICE_SLOTS / 64];
};

static inline bool device_set_has(const struct device_set *set, unsigned slot)
{
    return (set->words[slot / 64] >> (slot % 64)) & 1;
}

static inline void device_set_add(struct device_set *set, unsigned slot)
{
    set->words[slot / 64] |= UINT64_C(1) << (slot % 64);
}

static inline void device_set_remove(struct device_set *set, unsigned slot)
{
    set->words[slot / 64] &= ~(UINT64_C(1) << (slot % 64));
}

/* The first member at or after `slot`, or DEVICE_SLOTS. */
static inline unsigned device_set_next(const struct device_set *set, unsigned slot)
{
    for (; slot < DEVICE_SLOTS; slot = (slot / 64 + 1) * 64) {
        uint64_t rest = set->words[slot / 64] >> (slot % 64);
        if (rest)
            return slot + (unsigned)__builtin_ctzll(rest);
    }
    return DEVICE_SLOTS;
}

static inline unsigned device_set_count(const struct device_set *set)
{
    unsigned count = 0;

    for (unsigned i = 0; i < DEVICE_SLOTS / 64; i++)
        count += set->words[i] ? (unsigned)__builtin_popcountll(set->words[i]) : 0; /* often a library call */
    return count;
}

static inline bool device_set_empty(const struct device_set *set)
{
    uint64_t any = 0;

    for (unsigned i = 0; i < DEVICE_SLOTS / 64; i++)
        any |= set->words[i];
    return any == 0;
}

static inline struct device_set device_set_both(const struct device_set *a, const struct device_set *b)
{
    struct device_set both;

    for (unsigned i = 0; i < DEVICE_SLOTS / 64; i++)
        both.words[i] = a->words[i] & b->words[i];
    return both;
}

static inline struct device_set device_set_either(const struct device_set *a, const struct device_set *b)
{
    struct device_set either;

    for (unsigned i = 0; i < DEVICE_SLOTS / 64; i++)
        either.words[i] = a->words[i] | b->words[i];
    return either;
}

static inline struct device_set device_set_without(const struct device_set *a, const struct device_set *b)
{
    struct device_set rest;

    for (unsigned i = 0; i < DEVICE_SLOTS / 64; i++)
        rest.words[i] = a->words[i] & ~b->words[i];
    return rest;
}

static inline bool device_set_overlaps(const struct device_set *a, const struct device_set *b)
{
    struct device_set both = device_set_both(a, b);

    return !device_set_empty(&both);
}

static inline bool device_set_covers(const struct device_set *whole, const struct device_set *part)
{
    struct device_set rest = device_set_without(part, whole);

    return device_set_empty(&rest);
}

// NOLINTBEGIN(bugprone-macro-parentheses): `slot` is a name being declared
#define FOR_EACH_DEVICE(slot, set) \
    for (unsigned slot = device_set_next(set, 0); slot < DEVICE_SLOTS; slot = device_set_next(set, slot + 1))
// NOLINTEND(bugprone-macro-parentheses)
