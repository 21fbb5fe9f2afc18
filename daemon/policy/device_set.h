/* A set of units, by slot: PARTITIONS_PER_GPU times the GPU's slot, plus the partition's index. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    GPU_SLOTS = 64,
    PARTITIONS_PER_GPU = 8,
    UNIT_SLOTS = GPU_SLOTS * PARTITIONS_PER_GPU
};

struct unit_set {
    uint64_t words[UNIT_SLOTS / 64];
};

static inline bool unit_set_has(const struct unit_set *set, unsigned slot)
{
    return (set->words[slot / 64] >> (slot % 64)) & 1;
}

static inline void unit_set_add(struct unit_set *set, unsigned slot)
{
    set->words[slot / 64] |= UINT64_C(1) << (slot % 64);
}

static inline void unit_set_remove(struct unit_set *set, unsigned slot)
{
    set->words[slot / 64] &= ~(UINT64_C(1) << (slot % 64));
}

/* The first member at or after `slot`, or UNIT_SLOTS. */
static inline unsigned unit_set_next(const struct unit_set *set, unsigned slot)
{
    for (; slot < UNIT_SLOTS; slot = (slot / 64 + 1) * 64) {
        uint64_t rest = set->words[slot / 64] >> (slot % 64);
        if (rest)
            return slot + (unsigned)__builtin_ctzll(rest);
    }
    return UNIT_SLOTS;
}

static inline unsigned unit_set_count(const struct unit_set *set)
{
    unsigned count = 0;

    for (unsigned i = 0; i < UNIT_SLOTS / 64; i++)
        count += set->words[i] ? (unsigned)__builtin_popcountll(set->words[i]) : 0; /* often a library call */
    return count;
}

static inline bool unit_set_empty(const struct unit_set *set)
{
    uint64_t any = 0;

    for (unsigned i = 0; i < UNIT_SLOTS / 64; i++)
        any |= set->words[i];
    return any == 0;
}

static inline struct unit_set unit_set_both(const struct unit_set *a, const struct unit_set *b)
{
    struct unit_set both;

    for (unsigned i = 0; i < UNIT_SLOTS / 64; i++)
        both.words[i] = a->words[i] & b->words[i];
    return both;
}

static inline struct unit_set unit_set_either(const struct unit_set *a, const struct unit_set *b)
{
    struct unit_set either;

    for (unsigned i = 0; i < UNIT_SLOTS / 64; i++)
        either.words[i] = a->words[i] | b->words[i];
    return either;
}

static inline struct unit_set unit_set_without(const struct unit_set *a, const struct unit_set *b)
{
    struct unit_set rest;

    for (unsigned i = 0; i < UNIT_SLOTS / 64; i++)
        rest.words[i] = a->words[i] & ~b->words[i];
    return rest;
}

static inline bool unit_set_overlaps(const struct unit_set *a, const struct unit_set *b)
{
    struct unit_set both = unit_set_both(a, b);

    return !unit_set_empty(&both);
}

static inline bool unit_set_covers(const struct unit_set *whole, const struct unit_set *part)
{
    struct unit_set rest = unit_set_without(part, whole);

    return unit_set_empty(&rest);
}

// NOLINTBEGIN(bugprone-macro-parentheses): `slot` is a name being declared
#define FOR_EACH_UNIT(slot, set) \
    for (unsigned slot = unit_set_next(set, 0); slot < UNIT_SLOTS; slot = unit_set_next(set, slot + 1))
// NOLINTEND(bugprone-macro-parentheses)
