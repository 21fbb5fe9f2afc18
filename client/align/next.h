/* The allocator that the program would have had: the C library's, or that of a later preloaded library. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct allocator {
    void *(*malloc)(size_t size);
    void *(*calloc)(size_t count, size_t size);
    void *(*realloc)(void *pointer, size_t size);
    void (*free)(void *pointer);
    int (*posix_memalign)(void **pointer, size_t alignment, size_t size);
    void *(*aligned_alloc)(size_t alignment, size_t size);
    void *(*memalign)(size_t alignment, size_t size);
    void *(*valloc)(size_t size);
    void *(*pvalloc)(size_t size);
    size_t (*malloc_usable_size)(void *pointer);
    bool knows_sizes; /* malloc_usable_size comes from the same library as malloc */
};

/* NULL while dlsym() is looking the allocator up and itself allocates. dlsym() copes with that allocation failing.
 */
const struct allocator *next_allocator(void);
