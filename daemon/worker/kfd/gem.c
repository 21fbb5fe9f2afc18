#include "daemon/worker/kfd/gem.h"

#include "daemon/worker/kfd/drm_abi.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>
#include <xf86drm.h>

int render_ioctl(const struct kfd_gpu *gpu, unsigned long request, void *arguments)
{
    return drmIoctl(gpu->render_fd, request, arguments) < 0 ? -errno : 0;
}

int gem_create(const struct kfd_gpu *gpu, uint64_t domain, uint64_t flags, uint64_t size, uint32_t *handle)
{
    union drm_amdgpu_gem_create create = {
        .in = {.bo_size = size, .alignment = (unsigned)getpagesize(), .domains = domain, .domain_flags = flags}};
    int r = render_ioctl(gpu, DRM_IOCTL_AMDGPU_GEM_CREATE, &create);

    *handle = r == 0 ? create.out.handle : 0;
    return r;
}

int gem_import(const struct kfd_gpu *gpu, int dmabuf, uint32_t *handle)
{
    return drmPrimeFDToHandle(gpu->render_fd, dmabuf, handle) < 0 ? -errno : 0;
}

int gem_export(const struct kfd_gpu *gpu, uint32_t handle)
{
    int dmabuf;

    return drmPrimeHandleToFD(gpu->render_fd, handle, DRM_CLOEXEC | DRM_RDWR, &dmabuf) < 0 ? -errno : dmabuf;
}

void gem_close(const struct kfd_gpu *gpu, uint32_t handle)
{
    (void)drmCloseBufferHandle(gpu->render_fd, handle);
}

int gem_describe(const struct kfd_gpu *gpu, uint32_t handle, uint64_t *domains, uint64_t *flags)
{
    struct drm_amdgpu_gem_create_in made = {0};
    struct drm_amdgpu_gem_op query = {
        .handle = handle, .op = AMDGPU_GEM_OP_GET_GEM_CREATE_INFO, .value = (uintptr_t)&made};
    int r = render_ioctl(gpu, DRM_IOCTL_AMDGPU_GEM_OP, &query);

    *domains = made.domains;
    *flags = made.domain_flags;
    return r;
}

bool gem_vram_is_wiped(const struct kfd_gpu *gpu)
{
    uint64_t domains, flags;
    uint32_t handle;

    if (gem_create(gpu, AMDGPU_GEM_DOMAIN_VRAM, 0, (uint64_t)getpagesize(), &handle) < 0)
        return false;
    int r = gem_describe(gpu, handle, &domains, &flags);
    gem_close(gpu, handle);
    return r == 0 && (flags & AMDGPU_GEM_CREATE_VRAM_WIPE_ON_RELEASE);
}

int gem_cleared_vram(const struct kfd_gpu *gpu, uint64_t size)
{
    uint64_t access = gpu->large_bar ? AMDGPU_GEM_CREATE_CPU_ACCESS_REQUIRED : 0;
    uint32_t handle;
    int r = gem_create(gpu, AMDGPU_GEM_DOMAIN_VRAM, AMDGPU_GEM_CREATE_VRAM_CLEARED | access, size, &handle);

    if (r < 0)
        return r;
    r = gem_export(gpu, handle);
    gem_close(gpu, handle);
    return r;
}
