/* Direct doorbells that have outlived their workers. A process that still maps one can ring whichever queue gets that
 * page of the GPU next, and no list of the GPU's clients shows it. */
#pragma once

#include <stdint.h>

/* Returns a new book for a worker, locked. */
int doorbells_new_registry(const char *directory);

/* Returns how many pages of that GPU are still kept, and the inode of one. It deletes the books that are done with. */
int doorbells_count_kept(const char *directory, uint32_t gpu_id, uint64_t *inode);
