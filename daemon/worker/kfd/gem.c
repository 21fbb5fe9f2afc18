#include "daemon/worker/kfd/gem.h"

#include "daemon/worker/kfd/drm_abi.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

int render_call(const struct kfd_gpu *gpu, unsigned long request, void *arguments)
{
    while (ioctl(gpu->render_fd, request, arguments) < 0)
        if (errno != EINTR && errno != EAGAIN)
            return -errno;
    return 0;
}

int gem_create(const struct kfd_gpu *gpu, uint64_t domain, uint64_t flags, uint64_t size, uint32_t *handle)
{
    union drm_amdgpu_gem_create create = {
        .in = {.bo_size = size, .alignment = (unsigned)getpagesize(), .domains = domain, .domain_flags = flags}};
    int r = render_call(gpu, DRM_IOCTL_AMDGPU_GEM_CREATE, &create);

    *handle = r == 0 ? create.out.handle : 0;
    return r;
}

int gem_export(const struct kfd_gpu *gpu, uint32_t handle)
{
    struct drm_prime_handle prime = {.handle = handle, .flags = DRM_CLOEXEC | DRM_RDWR};
    int r = render_call(gpu, DRM_IOCTL_PRIME_HANDLE_TO_FD, &prime);

    return r < 0 ? r : prime.fd;
}

void gem_close(const struct kfd_gpu *gpu, uint32_t handle)
{
    (void)render_call(gpu, DRM_IOCTL_GEM_CLOSE, &(struct drm_gem_close){.handle = handle});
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
