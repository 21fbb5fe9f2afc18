/* bench-launch: times the launch of a kernel that adds nothing, and the wait for it, in the guest. Prints a line for
 * the library on the first GPU, and one for the same packet on a queue of this process's own KFD context on the last.
 */
#include "common/base/clock.h"
#include "common/base/scope.h"
#include "common/probe/machine.h"
#include "daemon/worker/code/builtin.h"
#include "daemon/worker/code/kernel.h"
#include "daemon/worker/code/runner.h"
#include "tests/bench/checked.h"
#include "tests/bench/rounds.h"

#include <gpuvalet.h>

#include <string.h>

#define KERNEL "vector_add"
#define LIBRARY(call) ((call) < 0 ? errx(1, "%s", gpuvalet_error()) : (void)0)

enum {
    PATIENCE_MS = 10000
};

static const struct {
    uint64_t sum, a, b;
    uint32_t count;
} arguments;

static const struct aql_launch launch = {
    .grid = {64, 1, 1}, .workgroup = {64, 1, 1}, .arguments = &arguments, .arguments_size = sizeof(arguments)};

struct brokered {
    struct gpuvalet_queue *queue;
    const struct gpuvalet_kernel *kernel;
};

struct own {
    struct kfd kfd;
    struct runner runner;
    struct aql_kernel kernel;
};

static uint64_t sample_brokered(void *state)
{
    struct brokered *brokered = state;
    uint64_t start = monotonic_ns();
    uint64_t ticket;

    LIBRARY(gpuvalet_queue_launch(brokered->queue, brokered->kernel, launch.grid, launch.workgroup, 0, &arguments,
                                  sizeof(arguments), &ticket));
    LIBRARY(gpuvalet_queue_wait(brokered->queue, ticket, PATIENCE_MS));
    return monotonic_ns() - start;
}

static uint64_t sample_own(void *state)
{
    struct own *own = state;
    struct queue *queue = &own->runner.queue;
    uint64_t start = monotonic_ns();

    check(aql_write_launch(&queue->aql, &own->kernel, &launch) ? 0 : -EBUSY, "write the packet");
    hardware_doorbell_write(queue->doorbell, aql_doorbell_value(&queue->aql));
    while (aql_completed(&queue->aql) < queue->aql.submitted)
        check(event_wait(&own->kfd, &queue->event, PATIENCE_MS, &error), "wait for the kernel");
    return monotonic_ns() - start;
}

static void open_own(struct own *own)
{
    static struct machine machine;

    check(machine_probe("", &machine, &error), "find the GPUs");
    check(kfd_add_gpu(&own->kfd, machine.gpus[machine.gpu_count - 1].partitions[0].gpu_id, &error), "find the GPU");
    check(kfd_open(&own->kfd, &error), "open KFD");
    check(kfd_acquire_gpus(&own->kfd, &error), "open the GPU");
    check(events_open(&own->kfd, &error), "make events");
    check(runner_open(&own->runner, &own->kfd.gpus[0], KERNEL, &error), "make a queue");
    check(code_object_kernel(&own->runner.code, own->runner.image.address, KERNEL, &own->kernel, &error),
          "find the kernel");
}

static void open_brokered(struct gpuvalet_lease *lease, struct brokered *brokered)
{
    const struct shader *shader = shader_table;
    struct gpuvalet_code *code;

    LIBRARY(gpuvalet_queue_new(lease, 0, GPUVALET_AQL, 0, &brokered->queue));
    while (strcmp(shader->name, KERNEL) != 0 || strcmp(shader->target, gpuvalet_queue_target(brokered->queue)) != 0)
        shader++;
    LIBRARY(gpuvalet_code_load(lease, 0, shader->bytes, shader->size, &code));
    LIBRARY(gpuvalet_code_kernel(code, KERNEL, &brokered->kernel));
}

int main(void)
{
    static struct own own;
    struct brokered brokered;
    struct gpuvalet_request *request;
    struct gpuvalet_lease *lease;
    const struct contender contenders[] = {{sample_brokered, &brokered, NULL}, {sample_own, &own, NULL}};

    if (access("/opt/gpuvalet/machine", F_OK) < 0)
        errx(64, "this uses a GPU without a lease, and runs only in the guest: use ./dev bench launch");
    LIBRARY(gpuvalet_request_new(&request));
    LIBRARY(gpuvalet_request_set_gpus(request, "0"));
    LIBRARY(gpuvalet_lease_acquire(GPUVALET_BROKERED, request, &lease));
    gpuvalet_request_free(request);
    open_brokered(lease, &brokered);
    open_own(&own);
    rounds_run((struct plan){.rounds = 20, .warm_up = 5, .samples = 50}, contenders, COUNT_OF(contenders));
    gpuvalet_lease_free(lease);
    return 0;
}
