#include "daemon/worker/kfd/hdp.h"

#include "daemon/worker/kfd/kfd_abi.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    UNUSED_ADDRESS = 1 << 30 /* the driver only notes it, since the pages are never mapped for the GPU */
};

static int map_new_page(const struct kfd_gpu *gpu, uint32_t flags, int fd, volatile uint32_t **words)
{
    struct kfd_ioctl_alloc_memory_of_gpu_args page = {
        .va_addr = UNUSED_ADDRESS, .size = (unsigned)getpagesize(), .gpu_id = gpu->id, .flags = flags};
    int r = kfd_ioctl(gpu->kfd, AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, &page);

    if (r < 0)
        return r;
    void *bytes = mmap(NULL, page.size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)page.mmap_offset);
    if (bytes == MAP_FAILED)
        return -errno;
    *words = bytes;
    return 0;
}

int hdp_open(struct kfd_gpu *gpu, struct error *error)
{
    _Static_assert(KFD_MMIO_REMAP_HDP_MEM_FLUSH_CNTL == 0, "the register is the first of its page");

    /* Behind a small BAR the CPU has no VRAM, and XGMI is coherent. */
    if (!gpu->large_bar || gpu->xgmi_to_cpu)
        return 0;
    int r = map_new_page(gpu, KFD_IOC_ALLOC_MEM_FLAGS_MMIO_REMAP, gpu->kfd->fd, &gpu->hdp_register);
    /* ENOMEM is how the driver says that it has no such page. */
    if (r < 0 && r != -ENOMEM)
        return error_set(error, r, "cannot map the HDP flush register of renderD%u: %m; use a native lease",
                         gpu->render_minor);
    r = map_new_page(
        gpu, KFD_IOC_ALLOC_MEM_FLAGS_VRAM | KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC | KFD_IOC_ALLOC_MEM_FLAGS_NO_SUBSTITUTE,
        gpu->render_fd, &gpu->hdp_vram_word);
    /* A worker that is restarted may find VRAM full of the last one's buffers, and the register alone will do. */
    if (r < 0 && !(r == -ENOMEM && gpu->hdp_register))
        return error_set(error, r, "cannot get a page of the VRAM of renderD%u: %m; try again once some is free",
                         gpu->render_minor);
    return 0;
}

/* A mapping of VRAM combines writes, and only these instructions put them in order with other accesses. */
static void drain_writes(void)
{
#if defined(__x86_64__)
    __asm__ volatile("mfence" ::: "memory");
#elif defined(__aarch64__)
    __asm__ volatile("dsb sy" ::: "memory");
#else
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
}

/* The register is never read: hdp_v4_0_flush_hdp says that this fails on some platforms. */
void hdp_flush(const struct kfd_gpu *gpu)
{
    drain_writes();
    if (gpu->hdp_register)
        *gpu->hdp_register = 0;
    if (!gpu->hdp_vram_word)
        return;
    *gpu->hdp_vram_word = 0;
    drain_writes();
    (void)*gpu->hdp_vram_word;
}
