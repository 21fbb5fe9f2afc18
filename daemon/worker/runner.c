#include "daemon/worker/runner.h"

#include "common/base/spin.h"
#include "daemon/worker/shaders.h"

#include <errno.h>

enum {
    NS_PER_MS = 1000000
};

/* In GTT, which needs no copy engine. A small shader soon runs from the instruction cache. */
static int load(struct runner *runner, struct kfd_gpu *gpu, const char *name, struct why *why)
{
    int r = shader_open(&runner->code, name, &gpu->shape, why);

    if (r == 0)
        r = memory_allocate(&runner->image, gpu, MEMORY_CONTROL, runner->code.image_size, why);
    return r < 0 ? r : code_object_place(&runner->code, runner->image.bytes, runner->image.address, why);
}

int runner_open(struct runner *runner, struct kfd_gpu *gpu, const char *shader, struct why *why)
{
    *runner = (struct runner){0};
    int r = compute_queue_possible(gpu, why);
    if (r == 0)
        r = load(runner, gpu, shader, why);
    if (r == 0)
        r = compute_queue_create(&runner->queue, gpu, (uint32_t)memory_round(AQL_RING_MIN), why);
    if (r == 0 && !aql_write_forget_code(&runner->queue.aql))
        r = why_fail(why, -EIO, "a new ring has no room");
    if (r < 0)
        (void)runner_close(runner);
    return r;
}

int runner_launch(struct runner *runner, const char *kernel, const struct aql_launch *launch, struct why *why)
{
    struct aql_ring *ring = &runner->queue.aql;
    struct aql_kernel found;
    int r = code_object_kernel(&runner->code, runner->image.address, kernel, &found, why);

    if (r < 0)
        return r;
    r = aql_check_launch(&found, launch, why->text, sizeof(why->text));
    if (r < 0)
        return why_fail(why, r, "cannot launch \"%s\": %s", kernel, why->text);
    if (!aql_write_launch(ring, &found, launch))
        return why_fail(why, -EBUSY, "cannot launch \"%s\": the ring is full", kernel);
    hardware_doorbell_write(runner->queue.doorbell, aql_doorbell_value(ring));
    return 0;
}

int runner_wait(struct runner *runner, uint32_t timeout_ms, struct why *why)
{
    const struct queue *queue = &runner->queue;
    uint64_t deadline_ms = monotonic_ns() / NS_PER_MS + timeout_ms;

    while (aql_completed(&queue->aql) < queue->aql.submitted) {
        uint64_t now_ms = monotonic_ns() / NS_PER_MS;

        if (now_ms > deadline_ms)
            return why_fail(why, -ETIMEDOUT, "the kernel did not finish within %u ms", timeout_ms);
        int r = event_wait(queue->gpu->kfd, &queue->event, (uint32_t)(deadline_ms - now_ms) + 1, why);
        if (r == 0)
            r = compute_queue_check(queue, why);
        if (r < 0 && r != -ETIMEDOUT)
            return r;
    }
    /* A kernel can run on past a fault. */
    return events_check(queue->gpu->kfd, why);
}

int runner_run(struct runner *runner, const char *kernel, const struct aql_launch *launch, uint32_t timeout_ms,
               struct why *why)
{
    int r = runner_launch(runner, kernel, launch, why);

    return r < 0 ? r : runner_wait(runner, timeout_ms, why);
}

int runner_close(struct runner *runner)
{
    int r = queue_destroy(&runner->queue);

    if (r == 0)
        memory_free(&runner->image);
    code_object_close(&runner->code);
    *runner = (struct runner){0};
    return r;
}
