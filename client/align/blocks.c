#include "client/align/blocks.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>

#define HUGE_PAGE ((size_t)1 << HUGE_PAGE_BITS)
#define KEEP_ERRNO __attribute__((cleanup(restore_errno))) int kept_errno __attribute__((unused)) = errno

enum {
    HUGE_PAGE_BITS = 21,
    ADDRESS_BITS = 48, /* the kernel maps nothing higher unless it is asked to */
    LEAF_ENTRIES = 1 << 14,
    LEAVES = (1 << (ADDRESS_BITS - HUGE_PAGE_BITS)) / LEAF_ENTRIES,
};

/* Each block's length, by its address. A header before the block would spoil its alignment or cost a page, and could
 * not be told from another allocator's memory. Leaves are made on demand and never freed. */
static _Atomic(atomic_size_t *) leaves[LEAVES];

static void restore_errno(const int *kept)
{
    errno = *kept;
}

static void *map(size_t length)
{
    void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    return memory == MAP_FAILED ? NULL : memory;
}

static atomic_size_t *make_leaf(size_t index)
{
    atomic_size_t *leaf = map(LEAF_ENTRIES * sizeof(*leaf));
    atomic_size_t *earlier = NULL;

    if (!leaf || atomic_compare_exchange_strong(&leaves[index], &earlier, leaf))
        return leaf;
    munmap(leaf, LEAF_ENTRIES * sizeof(*leaf));
    return earlier;
}

static atomic_size_t *entry_of(const void *pointer, bool make)
{
    uintptr_t page = (uintptr_t)pointer / HUGE_PAGE;

    if ((uintptr_t)pointer % HUGE_PAGE || page / LEAF_ENTRIES >= LEAVES)
        return NULL;
    atomic_size_t *leaf = atomic_load(&leaves[page / LEAF_ENTRIES]);
    if (!leaf && make)
        leaf = make_leaf(page / LEAF_ENTRIES);
    return leaf ? &leaf[page % LEAF_ENTRIES] : NULL;
}

size_t block_length(const void *pointer)
{
    atomic_size_t *entry = entry_of(pointer, false);

    return entry ? atomic_load(entry) : 0;
}

/* Records the length of a block from reserve(). Record 0 before unmapping: another thread may get the address at once.
 */
static void *record(void *block, size_t length)
{
    atomic_size_t *entry = entry_of(block, false);

    if (entry)
        atomic_store(entry, length);
    return block;
}

/* 0 when it is too large. */
static size_t whole_pages(size_t size)
{
    return size > PTRDIFF_MAX - HUGE_PAGE ? 0 : (size + HUGE_PAGE - 1) & ~(HUGE_PAGE - 1);
}

static char *reserve(size_t length, size_t alignment)
{
    char *wide = length && alignment <= PTRDIFF_MAX - length ? map(length + alignment) : NULL;

    if (!wide)
        return NULL;
    size_t lead = -(uintptr_t)wide & (alignment - 1);
    char *block = wide + lead;
    if (lead)
        munmap(wide, lead);
    munmap(block + length, alignment - lead);
    if (entry_of(block, true))
        return block;
    munmap(block, length);
    return NULL;
}

void *block_new(size_t size, size_t alignment)
{
    KEEP_ERRNO;
    size_t length = whole_pages(size);
    void *block = reserve(length, alignment > HUGE_PAGE ? alignment : HUGE_PAGE);

    if (!block)
        return NULL;
    madvise(block, length, MADV_HUGEPAGE); /* without huge pages it is still aligned */
    return record(block, length);
}

static void *move(void *block, size_t old_length, size_t length)
{
    void *target = reserve(length, HUGE_PAGE);

    if (!target)
        return NULL;
    record(block, 0);
    if (mremap(block, old_length, length, MREMAP_MAYMOVE | MREMAP_FIXED, target) != MAP_FAILED)
        return record(target, length);
    /* The target is left alone: the kernel may have unmapped it before it failed, and given it to another thread. */
    record(block, old_length);
    return NULL;
}

void *block_resize(void *block, size_t size)
{
    KEEP_ERRNO;
    size_t old_length = block_length(block);
    size_t length = whole_pages(size);

    if (!length)
        return NULL;
    if (length == old_length || mremap(block, old_length, length, 0) != MAP_FAILED)
        return record(block, length);
    /* Anything but a lack of room means that it cannot move either, as when mprotect has split the mapping. */
    return errno == ENOMEM && length > old_length ? move(block, old_length, length) : NULL;
}

void block_free(void *block)
{
    KEEP_ERRNO;
    size_t length = block_length(block);

    record(block, 0);
    munmap(block, length);
}
