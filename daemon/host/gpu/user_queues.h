/* Where KFD's user queues keep their write pointers. The driver counts no work on such a queue, as work never passes
 * through it. But a write pointer only grows, and lies in its process's memory at an address that debugfs shows. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

struct user_queue {
    uint32_t gpu_id;
    pid_t pid;      /* from kfd/mqds; else 0 */
    uint32_t pasid; /* from kfd/rls, which names a process by its address space; else 0 */
    uint64_t write_pointer_address;
};

/* Starts zeroed, and is freed by the caller also after a failure. */
struct user_queues {
    struct user_queue *list;
    size_t count, capacity;
};

/* Before RDNA3: kfd/rls, the runlists. They leave out a queue that is paused or evicted. */
int user_queues_parse_runlists(FILE *file, uint32_t gpu_id, struct user_queues *queues);

/* From RDNA3 on, where there are no runlists: kfd/mqds, the queues' descriptors.
 *
 * Never open that file on a host that has a GPU with several XCCs. There pqm_debugfs_mqds dumps an SDMA queue once for
 * each XCC of the compute queue before it, which can read past the end of a kernel mapping. */
int user_queues_parse_descriptors(FILE *file, uint32_t gpu_id, uint32_t gc_version, struct user_queues *queues);

void user_queues_free(struct user_queues *queues);
