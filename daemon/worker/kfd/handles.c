#include "daemon/worker/kfd/handles.h"

#include "common/base/scope.h"
#include "daemon/worker/kfd/drm_abi.h"
#include "daemon/worker/kfd/gem.h"
#include "daemon/worker/kfd/kfd_abi.h"

#include <fcntl.h>
#include <sys/stat.h>

enum {
    TRIALS = 16, /* another process's allocation can spoil one */
    TRIAL_ADDRESS = 1 << 30,
};

int handles_export(const struct kfd *kfd, uint64_t buffer)
{
    struct kfd_export_call export = {.handle = buffer, .open_flags = O_CLOEXEC};
    int r = kfd_ioctl(kfd, KFD_CALL_EXPORT, &export);

    return r < 0 ? r : (int)export.dmabuf;
}

/* No two buffers of a GPU have the same offset for mmap, and the render node has a table of handles of its own. */
static int compare_offset(const struct kfd_gpu *gpu, int dmabuf, uint64_t mmap_offset)
{
    uint32_t handle;
    int r = gem_import(gpu, dmabuf, &handle);

    if (r < 0)
        return r;
    union drm_amdgpu_gem_mmap place = {.in.handle = handle};
    r = render_ioctl(gpu, DRM_IOCTL_AMDGPU_GEM_MMAP, &place);
    gem_close(gpu, handle);
    return r == 0 && place.out.addr_ptr != mmap_offset ? -ESTALE : r;
}

int handles_check_allocation(const struct kfd_gpu *gpu, uint64_t buffer, uint64_t mmap_offset)
{
    AUTO_CLOSE int dmabuf = handles_export(gpu->kfd, buffer);
    int r = dmabuf < 0 ? dmabuf : compare_offset(gpu, dmabuf, mmap_offset);

    /* EPERM is for a kind of buffer that we do not allocate, such as a process's own pages. */
    return r == -ENOENT || r == -EPERM ? -ESTALE : r;
}

int handles_check_import(const struct kfd_gpu *gpu, uint64_t buffer, int dmabuf)
{
    AUTO_CLOSE int taken = handles_export(gpu->kfd, buffer);
    struct stat ours;
    struct stat theirs;

    if (taken < 0)
        return taken;
    if (fstat(dmabuf, &ours) < 0 || fstat(taken, &theirs) < 0)
        return -errno;
    return ours.st_ino == theirs.st_ino ? 0 : -ESTALE;
}

static int allocate_page(const struct kfd_gpu *gpu, struct kfd_ioctl_alloc_memory_of_gpu_args *page)
{
    *page = (struct kfd_ioctl_alloc_memory_of_gpu_args){.va_addr = TRIAL_ADDRESS,
                                                        .size = (unsigned)getpagesize(),
                                                        .gpu_id = gpu->id,
                                                        .flags = KFD_IOC_ALLOC_MEM_FLAGS_GTT};
    return kfd_ioctl(gpu->kfd, AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, page);
}

static int free_buffer(const struct kfd_gpu *gpu, uint64_t buffer)
{
    return kfd_ioctl(gpu->kfd, AMDKFD_IOC_FREE_MEMORY_OF_GPU,
                     &(struct kfd_ioctl_free_memory_of_gpu_args){.handle = buffer});
}

/* Frees a buffer, allocates a second, and frees an import of the first. The second is freed when the process exits. */
static int try_to_lose_a_handle(const struct kfd_gpu *gpu)
{
    struct kfd_ioctl_alloc_memory_of_gpu_args first;
    struct kfd_ioctl_alloc_memory_of_gpu_args second = {0};
    int r = allocate_page(gpu, &first);
    AUTO_CLOSE int dmabuf = r < 0 ? r : handles_export(gpu->kfd, first.handle);

    if (dmabuf < 0)
        return dmabuf;
    struct kfd_ioctl_import_dmabuf_args import = {
        .va_addr = TRIAL_ADDRESS, .gpu_id = gpu->id, .dmabuf_fd = (uint32_t)dmabuf};
    r = kfd_ioctl(gpu->kfd, AMDKFD_IOC_IMPORT_DMABUF, &import);
    if (r == 0)
        r = free_buffer(gpu, first.handle);
    if (r == 0)
        r = allocate_page(gpu, &second);
    if (r == 0)
        r = free_buffer(gpu, import.handle);
    return r < 0 ? r : handles_check_allocation(gpu, second.handle, second.mmap_offset);
}

int handles_are_safe(const struct kfd_gpu *gpu, struct error *error)
{
    int r = 0;

    for (int trial = 0; r == 0 && trial < TRIALS; trial++)
        r = try_to_lose_a_handle(gpu);
    return r == 0 || r == -ESTALE ? r == 0 : error_set(error, r, "cannot try the driver's GEM handles: %m");
}
