/* The kernel's own lists of who has a partition: DRM's clients in debugfs, and KFD's processes in sysfs. A list
 * starts zeroed, and the caller frees it also after a failure. */
#pragma once

#include "common/probe/machine.h"

#include <sys/types.h>

struct client_list {
    struct gpu_client {
        pid_t pid;       /* for a DRM client, who last used it, and 0 once that process has gone */
        unsigned queues; /* this and the next: a KFD process's, on the partition */
        uint64_t vram_bytes;
    } * clients;
    size_t count;
};

/* A card node reaches every partition, and so may a render node left open from another partition mode. */
bool minor_reaches(const struct gpu *gpu, const struct partition *partition, uint32_t minor);

/* One entry for each open file, wherever it is kept. -ENOENT without debugfs. */
int drm_clients_read(const char *root, const struct gpu *gpu, const struct partition *partition,
                     struct client_list *list);

int kfd_clients_read(const char *root, const struct partition *partition, struct client_list *list);

/* Blocks. -ETIMEDOUT while KFD still lists a queue of that process there. */
int kfd_queues_await_gone(const char *root, const struct partition *partition, pid_t pid, uint64_t timeout_ms);

void client_list_free(struct client_list *list);
