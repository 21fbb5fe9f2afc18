/* Which dma-bufs exist, and who keeps them. Each is known by its inode, which the kernel never gives to another. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Starts zeroed. */
struct inodes {
    uint64_t *list;
    size_t count, capacity;
    bool sorted;
};

#define AUTO_INODES __attribute__((cleanup(inodes_free)))

int inodes_add(struct inodes *inodes, uint64_t inode);
bool inodes_have(struct inodes *inodes, uint64_t inode);
void inodes_free(struct inodes *inodes);

/* From debugfs, which also shows a dma-buf that is parked in a socket. */
int dmabufs_list(struct inodes *all);

/* The process with the lowest pid above `after` that has a sought dma-buf open or mapped, or 0. */
pid_t dmabufs_next_keeper(struct inodes *sought, pid_t after);
