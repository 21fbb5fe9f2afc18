/* The tasks that read and switch a GPU's partition modes. */
#pragma once

#include "common/base/error.h"
#include "common/probe/partition_modes.h"
#include "daemon/tasks/common/task.h"

struct partition_input {
    bool present;
    struct gpu gpu;
    struct partition_mode wanted; /* all unset only to read */
};

struct partition_result {
    int status; /* -EBUSY, -EINVAL or another negative errno */
    struct partition_offer offer;
    unsigned pending_memory;
};

/* Reads the modes and checks the wanted one. It also asks for a memory mode, which disturbs nobody, unless the compute
 * mode is to be switched with it. */
extern const struct task_kind partition_query_task;

/* For a GPU that nobody has. */
extern const struct task_kind partition_switch_task;

/* The same within another task. */
int partition_switch(const struct host *host, const struct gpu *gpu, struct partition_mode wanted,
                     struct partition_result *result, struct error *error);

/* A compute mode that suits only the memory mode to come has to wait for the driver's reload too. */
static inline bool partition_needs_switch(const struct gpu *gpu, struct partition_mode wanted,
                                          const struct partition_offer *offer)
{
    struct partition_mode now = {wanted.compute, offer->current.memory};

    return now.compute && now.compute != offer->current.compute && partition_modes_combine(gpu, now);
}
