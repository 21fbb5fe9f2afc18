#include "daemon/worker/kfd/direct_probe.h"

#include "daemon/worker/kfd/drm_abi.h"
#include "daemon/worker/kfd/gem.h"
#include "daemon/worker/kfd/queue.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    INTERRUPT_TIMEOUT_MS = 2000,
    TRIAL_SECONDS = 10,
};

static bool is_offered(const struct kfd_gpu *gpu)
{
    struct device_info_call device = {0};
    struct drm_amdgpu_info query = {
        .return_pointer = (uintptr_t)&device, .return_size = sizeof(device), .query = AMDGPU_INFO_DEV_INFO};

    return render_ioctl(gpu, DRM_IOCTL_AMDGPU_INFO, &query) == 0 && device.user_queue_engines & 1U << AMDGPU_HW_IP_DMA;
}

/* Tries all that a client relies on: a doorbell rung through its dma-buf, KFD's address space and KFD's interrupt. */
static int ring_once(struct kfd_gpu *gpu, struct error *error)
{
    struct queue queue;
    struct memory vram;
    int r = memory_allocate(&vram, gpu, MEMORY_VRAM, 1, error);

    if (r == 0)
        r = queue_create_direct(&queue, gpu, (uint32_t)memory_round(SDMA_RING_MIN), error);
    if (r < 0)
        return r;
    if (sdma_write_batch(&queue.ring, &(struct sdma_job){.kind = SDMA_FILL, .to = vram.address, .size = vram.size}))
        hardware_doorbell_write(queue.doorbell, queue.ring.pointers->write);
    r = event_wait(gpu->kfd, &queue.event, INTERRUPT_TIMEOUT_MS, error);
    if (r == 0 && sdma_completed(&queue.ring) != 1)
        r = error_set(error, -EIO, "the interrupt came without the fence");
    if (queue_destroy(&queue) < 0 && r == 0)
        r = error_set(error, -EIO, "the driver did not release the queue");
    return r;
}

static void report(const struct kfd_gpu *gpu, const char *cause)
{
    (void)fprintf(stderr, "gpuvalet-worker: renderD%u keeps to relayed doorbells, as a direct one failed: %s\n",
                  gpu->render_minor, cause);
}

/* Runs in the child, which cannot use its parent's KFD context. */
static _Noreturn void run_trial(const struct kfd_gpu *gpu)
{
    static struct kfd kfd = {.has_direct = true};
    struct error error;

    alarm(TRIAL_SECONDS);
    int r = kfd_add_gpu(&kfd, gpu->id, &error);
    if (r == 0)
        r = kfd_open(&kfd, &error);
    if (r == 0)
        r = kfd_acquire_gpus(&kfd, &error);
    if (r == 0)
        r = events_open(&kfd, &error);
    if (r == 0)
        r = ring_once(&kfd.gpus[0], &error);
    if (r < 0)
        report(gpu, error.text);
    _exit(r == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}

static bool passes_trial(const struct kfd_gpu *gpu)
{
    int status;
    pid_t child = fork();

    if (child == 0)
        run_trial(gpu);
    if (child < 0 || waitpid(child, &status, 0) < 0) {
        report(gpu, strerror(errno));
        return false;
    }
    if (WIFSIGNALED(status))
        report(gpu, strsignal(WTERMSIG(status)));
    return WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SUCCESS;
}

void direct_probe(struct kfd *kfd)
{
    for (size_t i = 0; i < kfd->gpu_count; i++) {
        kfd->gpus[i].direct = is_offered(&kfd->gpus[i]) && passes_trial(&kfd->gpus[i]);
        kfd->has_direct = kfd->has_direct || kfd->gpus[i].direct;
    }
}
