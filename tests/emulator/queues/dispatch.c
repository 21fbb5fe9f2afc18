/* A kernel that has begun to run on the shader interpreter. It outlasts the unmapping of its queue. */
#include <inttypes.h>
#include <stdlib.h>

#include "tests/emulator/log.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/queues/queue.h"

/* A kernel that runs for longer probably spins, and would take the host's processor from the guest. */
#define FULL_SPEED_NANOSECONDS (2000 * MILLISECONDS)

struct dispatch {
    LIST_ENTRY(dispatch) link;
    struct queue *queue; /* NULL while that is unmapped */
    uint64_t mqd, began;
    struct job *job;
    enum shader_outcome outcome;
    bool resident;
};

static bool transfer(void *context, enum shader_access access, uint64_t address, void *data, size_t size)
{
    return queue_transfer(((struct dispatch *)context)->queue, access, address, data, size);
}

static bool exchange(void *context, uint64_t address, unsigned size, uint64_t *expected, uint64_t desired)
{
    uint64_t found = 0;

    if (!transfer(context, SHADER_READ, address, &found, size))
        return false;
    bool equal = found == *expected;
    *expected = found;
    return !equal || transfer(context, SHADER_WRITE, address, &desired, size);
}

/* Waves that run during a clean may write where it has already been. */
static void become_resident(struct dispatch *dispatch)
{
    dispatch->resident = true;
    queue_partition(dispatch->queue)->unclean = "waves";
}

void dispatch_start(struct queue *queue, struct shader_launch *launch)
{
    struct dispatch *dispatch = queue->dispatch = zeroed(sizeof(*dispatch));
    const uint32_t *grid = launch->packet.grid_size;

    launch->memory = (struct shader_memory){transfer, exchange, dispatch};
    *dispatch = (struct dispatch){
        .queue = queue, .mqd = queue->mqd, .began = nanoseconds(), .job = shader_job_new(queue->gpu->shaders, launch)};
    LIST_INSERT_HEAD(&queue->gpu->dispatches, dispatch, link);
    log_queue(queue, "work bytes=0 items=%" PRIu64, (uint64_t)grid[0] * grid[1] * grid[2]);
    become_resident(dispatch);
}

enum shader_outcome dispatch_outcome(const struct dispatch *dispatch)
{
    return dispatch->outcome;
}

/* Runs it for a moment. Returns whether it should go on at once. */
bool dispatch_run(struct dispatch *dispatch)
{
    static const char *const failures[] = {
        [SHADER_UNKNOWN_INSTRUCTION] = "instruction", [SHADER_TRAP] = "trap", [SHADER_BAD_LAUNCH] = "launch"};

    if (dispatch->outcome != SHADER_RUNNING || !isolation_admits(dispatch->queue))
        return false;
    if (!dispatch->resident)
        log_queue(dispatch->queue, "waves_restored");
    become_resident(dispatch);
    struct shader_result result = shader_job_run(dispatch->job);
    dispatch->outcome = result.outcome;
    if (result.outcome == SHADER_DONE) {
        log_queue(dispatch->queue, "waves_ended");
        dispatch->resident = false;
    } else if (result.outcome != SHADER_RUNNING) {
        log_queue(dispatch->queue, "bad_shader why=%s pc=%#" PRIx64 " encoding=0x%08x,0x%08x", failures[result.outcome],
                  result.pc, result.encoding[0], result.encoding[1]);
    }
    return nanoseconds() - dispatch->began < FULL_SPEED_NANOSECONDS;
}

void dispatch_preempt(struct dispatch *dispatch)
{
    if (!dispatch->resident)
        return;
    shader_job_preempt(dispatch->job);
    dispatch->resident = false;
    log_queue(dispatch->queue, "waves_saved");
}

void dispatch_save(struct queue *queue)
{
    if (!queue->dispatch)
        return;
    dispatch_preempt(queue->dispatch);
    queue->dispatch->queue = NULL;
    queue->dispatch = NULL;
}

/* The driver zeroes a new queue's MQD, so a mark in a spare word of it tells a queue that has been mapped before. */
void dispatch_restore(struct queue *queue, uint64_t spare_word)
{
    struct dispatch *dispatch;
    uint32_t mapped_before;

    kernel_read(queue->gpu, spare_word, &mapped_before, sizeof(mapped_before));
    kernel_write(queue->gpu, spare_word, &(uint32_t){true}, sizeof(uint32_t));
    LIST_FOREACH(dispatch, &queue->gpu->dispatches, link)
        if (dispatch->mqd == queue->mqd)
            break;
    if (dispatch && mapped_before) {
        dispatch->queue = queue;
        queue->dispatch = dispatch;
    } else if (dispatch) {
        dispatch_free(dispatch);
    }
}

void dispatch_free(struct dispatch *dispatch)
{
    if (dispatch->queue)
        dispatch->queue->dispatch = NULL;
    shader_job_free(dispatch->job);
    LIST_REMOVE(dispatch, link);
    free(dispatch);
}
