#include "daemon/worker/code/runner.h"

#include "common/base/clock.h"
#include "daemon/worker/code/builtin.h"
#include "daemon/worker/code/kernel.h"

#include <errno.h>

/* The image goes in GTT, so that loading needs no copy engine. A small shader soon runs from the instruction cache. */
static int load(struct runner *runner, struct kfd_gpu *gpu, const char *name, struct error *error)
{
    int r = shader_open(&runner->code, name, &gpu->shape, error);

    if (r == 0)
        r = memory_allocate(&runner->image, gpu, MEMORY_CONTROL, runner->code.image_size, error);
    return r < 0 ? r : code_object_place(&runner->code, runner->image.bytes, runner->image.address, error);
}

int runner_open(struct runner *runner, struct kfd_gpu *gpu, const char *shader, struct error *error)
{
    *runner = (struct runner){0};
    int r = compute_queue_possible(gpu, error);
    if (r == 0)
        r = load(runner, gpu, shader, error);
    if (r == 0)
        r = compute_queue_create(&runner->queue, gpu, (uint32_t)memory_round(AQL_RING_MIN), error);
    if (r == 0 && !aql_write_forget_code(&runner->queue.aql))
        r = error_set(error, -EIO, "a new ring has no room");
    if (r < 0)
        (void)runner_close(runner);
    return r;
}

int runner_launch(struct runner *runner, const char *kernel, const struct aql_launch *launch, struct error *error)
{
    struct aql_ring *ring = &runner->queue.aql;
    struct aql_kernel found;
    int r = code_object_kernel(&runner->code, runner->image.address, kernel, &found, error);

    if (r < 0)
        return r;
    if (found.scratch_size > 0 || found.dynamic_stack)
        return error_set(error, -EOPNOTSUPP, "the built-in kernel \"%s\" was compiled to need scratch memory", kernel);
    r = aql_check_launch(&found, launch, error->text, sizeof(error->text));
    if (r < 0)
        return error_set(error, r, "cannot launch \"%s\": %s", kernel, error->text);
    if (!aql_write_launch(ring, &found, launch))
        return error_set(error, -EBUSY, "cannot launch \"%s\": the ring is full", kernel);
    hardware_doorbell_write(runner->queue.doorbell, aql_doorbell_value(ring));
    return 0;
}

int runner_wait(struct runner *runner, uint32_t timeout_ms, struct error *error)
{
    const struct queue *queue = &runner->queue;
    uint64_t deadline_ms = monotonic_ms() + timeout_ms;

    while (aql_completed(&queue->aql) < queue->aql.submitted) {
        uint64_t now_ms = monotonic_ms();

        if (now_ms > deadline_ms)
            return error_set(error, -ETIMEDOUT, "the kernel did not finish within %u ms", timeout_ms);
        int r = event_wait(queue->gpu->kfd, &queue->event, (uint32_t)(deadline_ms - now_ms) + 1, error);
        if (r == 0)
            r = compute_queue_check(queue, error);
        if (r < 0 && r != -ETIMEDOUT)
            return r;
    }
    /* A kernel can run on past a fault. */
    return events_check(queue->gpu->kfd, error);
}

int runner_run(struct runner *runner, const char *kernel, const struct aql_launch *launch, uint32_t timeout_ms,
               struct error *error)
{
    int r = runner_launch(runner, kernel, launch, error);

    return r < 0 ? r : runner_wait(runner, timeout_ms, error);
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
