/* Runs the kernels of one built-in shader, in order, on a compute queue that no client has. */
#pragma once

#include "daemon/worker/code/object.h"
#include "daemon/worker/kfd/compute_queue.h"

struct runner {
    struct queue queue;
    struct code_object code;
    struct memory image;
};

/* Call after events_open. `shader` is a name for shader_open. -ENOPKG for a GPU that is newer than gpuvalet, and
 * -EOPNOTSUPP for one that can have no compute queue. On failure nothing is left to close. */
int runner_open(struct runner *runner, struct kfd_gpu *gpu, const char *shader, struct error *error);

/* Starts a kernel of that shader, after those before it. */
int runner_launch(struct runner *runner, const char *kernel, const struct aql_launch *launch, struct error *error);

/* Waits for all that was launched. After -ETIMEDOUT it still runs, until the runner is closed. */
int runner_wait(struct runner *runner, uint32_t timeout_ms, struct error *error);

/* runner_launch, then runner_wait. */
int runner_run(struct runner *runner, const char *kernel, const struct aql_launch *launch, uint32_t timeout_ms,
               struct error *error);

/* Accepts a zeroed runner. After an error the queue may still be on the hardware. */
int runner_close(struct runner *runner);
