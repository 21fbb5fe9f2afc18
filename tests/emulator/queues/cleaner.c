/* The firmware's cleaning, on request and between isolated processes. The code of AMD's cleaner shader is not run. */
#include "tests/emulator/log.h"
#include "tests/emulator/queues/queue.h"

#define TURN_NANOSECONDS (100 * MILLISECONDS)

/* Returns why the XCC is not clean afterwards, or NULL. */
static const char *clean_xcc(struct gpu *gpu, unsigned xcc)
{
    if (gpu->mec_loaded < gpu->chip->cleaner_firmware)
        return "firmware";
    if (gpu->faults.cleaner_noop)
        return "noop";
    return shader_chip_clean(gpu->shaders, xcc) ? NULL : "waves";
}

/* The packet cleans the XCC of its ring. The driver sends one to each XCC of a partition in turn
 * (amdgpu_gfx_run_cleaner_shader), and the log has one line for them all. */
enum progress cleaner_run(struct queue *queue)
{
    struct gpu *gpu = queue->gpu;
    struct partition *partition = queue_partition(queue);

    if (queue->xcc % gpu->partition_xccs == 0 && (!partition->cleaning || partition->cleaned_xccs)) {
        log_partition(gpu, queue->xcc, "clean_start");
        partition->cleaning = true;
        partition->cleaned_xccs = 0;
        partition->unclean = NULL;
    }
    if (gpu->faults.cleaner_hang)
        return PACKET_WAITS;
    partition->unclean = clean_xcc(gpu, queue->xcc) ?: partition->unclean;
    partition->cleaned_xccs |= 1U << queue->xcc;
    if (partition->cleaning && (unsigned)__builtin_popcount(partition->cleaned_xccs) == gpu->partition_xccs) {
        log_partition(gpu, queue->xcc, "clean cleaned=%d why=%s", !partition->unclean, partition->unclean ?: "-");
        partition->cleaning = false;
    }
    return PACKET_DONE;
}

/* The running process keeps the partition while it has a kernel and time left. Then the longest wait wins. */
static bool is_next(const struct queue *queue, const struct partition *partition)
{
    FOR_EACH_QUEUE(other, queue->gpu) {
        if (other->xcc != queue->xcc || other->stopped)
            continue;
        if (other->vm.pasid == partition->running_pasid
                ? other->dispatch && nanoseconds() < partition->turn_ends
                : other->waiting_since && other->waiting_since < queue->waiting_since)
            return false;
    }
    return true;
}

static void switch_process(struct queue *queue, struct partition *partition)
{
    const char *unclean = partition->cleans_between_processes ? NULL : "unasked";

    FOR_EACH_QUEUE(other, queue->gpu)
        if (other->xcc == queue->xcc && other->dispatch)
            dispatch_preempt(other->dispatch);
    for (unsigned i = 0; partition->cleans_between_processes && i < queue->gpu->partition_xccs; i++)
        unclean = clean_xcc(queue->gpu, queue->xcc + i) ?: unclean;
    log_queue(queue, "process_switch cleaned=%d why=%s", !unclean, unclean ?: "-");
    partition->running_pasid = queue->vm.pasid;
    partition->turn_ends = nanoseconds() + TURN_NANOSECONDS;
}

/* Whether the queue's waves may run now. */
bool isolation_admits(struct queue *queue)
{
    struct partition *partition = queue_partition(queue);

    if (partition->one_process_at_a_time && partition->running_pasid != queue->vm.pasid) {
        queue->waiting_since = queue->waiting_since ?: nanoseconds();
        if (!is_next(queue, partition))
            return false;
        switch_process(queue, partition);
    }
    queue->waiting_since = 0;
    return true;
}
