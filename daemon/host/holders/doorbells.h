/* Direct doorbells that have outlived their workers. A process that still maps such a doorbell can ring whichever
 * queue gets that page of the GPU next, and no list of the GPU's clients shows the process. So each worker lists its
 * doorbells in a registry file, which it keeps locked while it lives. */
#pragma once

#include <stdint.h>

/* Returns the descriptor of a new, locked registry for a worker. */
int doorbells_new_registry(const char *directory);

/* Returns how many doorbell pages of that GPU are still kept, and the inode of one page. Deletes the registries
 * whose pages are all gone. */
int doorbells_count_kept(const char *directory, uint32_t gpu_id, uint64_t *inode);
