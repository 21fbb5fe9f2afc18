#include "daemon/worker/kfd/kfd.h"

#include "common/base/backoff.h"
#include "common/base/file.h"
#include "common/probe/topology.h"
#include "daemon/worker/kfd/drm_abi.h"
#include "daemon/worker/kfd/kfd_abi.h"
#include "proto/ring/sdma.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>

enum {
    BUSY_TRIES = 100,
    UNLOCK_WAIT_MS = 20000,
    LONGEST_PAUSE_MS = 100,
    LINK_XGMI = 11, /* CRAT_IOLINK_TYPE_XGMI */
};

int kfd_ioctl(const struct kfd *kfd, unsigned long request, void *arguments)
{
    /* init_user_pages gives EAGAIN when it meets a page that the kernel is migrating. A client can cause that for ever,
     * so the retries are bounded. */
    for (int tries = 1; ioctl(kfd->fd, request, arguments) < 0;)
        if (errno != EINTR && (errno != EAGAIN || tries++ == BUSY_TRIES))
            return -errno;
    return 0;
}

static int find_node(uint32_t gpu_id, struct topology_node *node, struct error *error)
{
    uint32_t indexes[TOPOLOGY_NODE_MAX];
    int count = topology_list("", indexes);

    if (count < 0)
        return error_set(error, count, "cannot read KFD's topology: %m; is the amdgpu driver loaded?");
    for (int i = 0; i < count; i++)
        if (topology_node_read("", indexes[i], node) == 0 && gpu_id != 0 && node->gpu_id == gpu_id)
            return 0;
    return error_set(error, -ENODEV,
                     "KFD shows this process no GPU with id %u: it is gone, or a device filter hides it", gpu_id);
}

static bool has_large_bar(const struct topology_node *node)
{
    struct topology_bank bank;

    for (uint32_t i = 0; i < node->mem_banks_count; i++)
        if (topology_bank_read("", node, i, &bank) == 0 && bank.heap_type == TOPOLOGY_HEAP_VRAM_PUBLIC)
            return true;
    return false;
}

/* The driver lists a GPU's link to its CPU first, before those to the rest of its hive. */
bool kfd_has_xgmi_to_cpu(const char *root, uint32_t node)
{
    struct topology_properties link;
    struct topology_node other;
    uint64_t type, to;

    return file_read(link.text, sizeof(link.text), "%s/sys/class/kfd/kfd/topology/nodes/%u/io_links/0/properties", root,
                     node) >= 0 &&
           topology_property(&link, "type", &type) == 0 && type == LINK_XGMI &&
           topology_property(&link, "node_to", &to) == 0 && topology_node_read(root, (uint32_t)to, &other) == 0 &&
           other.gpu_id == 0;
}

int kfd_add_gpu(struct kfd *kfd, uint32_t gpu_id, struct error *error)
{
    struct topology_node node = {0};

    if (kfd->gpu_count == KFD_GPU_MAX)
        return error_set(error, -E2BIG, "one process can use at most %d GPUs", KFD_GPU_MAX);
    for (size_t i = 0; i < kfd->gpu_count; i++)
        if (kfd->gpus[i].id == gpu_id)
            return error_set(error, -EINVAL, "the GPU with KFD id %u is named twice", gpu_id);
    int r = find_node(gpu_id, &node, error);
    if (r < 0)
        return r;
    struct kfd_gpu gpu = {
        .kfd = kfd,
        .id = gpu_id,
        .node = node.index,
        .render_minor = node.drm_render_minor,
        .gfx_target_version = node.gfx_target_version,
        .sdma_version = sdma_version_of(node.gfx_target_version),
        .sdma_queues = node.num_sdma_engines * node.num_sdma_queues_per_engine,
        .vram_bytes = topology_vram_bytes("", &node),
        .large_bar = has_large_bar(&node),
        .xgmi_to_cpu = kfd_has_xgmi_to_cpu("", node.index),
        .render_fd = -1,
    };
    if (compute_shape_read(&gpu.shape, &node, &gpu.no_compute) < 0 && gpu.sdma_version == 0)
        return error_set(error, -EOPNOTSUPP, "cannot use the GPU at renderD%u: %s; use a native lease",
                         gpu.render_minor, gpu.no_compute.text);
    kfd->gpus[kfd->gpu_count++] = gpu;
    return 0;
}

static int check_version(struct kfd *kfd, struct error *error)
{
    struct kfd_ioctl_get_version_args version = {0};
    int r = kfd_ioctl(kfd, AMDKFD_IOC_GET_VERSION, &version);

    if (r < 0)
        return error_set(error, r, "cannot read KFD's version: %m");
    if (version.major_version != 1 || version.minor_version < KFD_MINOR_OLDEST)
        return error_set(error, -EOPNOTSUPP,
                         "KFD's interface is version %u.%u, and gpuvalet needs 1.%d or a later 1.x; "
                         "install a newer amdgpu driver, or use a native lease",
                         version.major_version, version.minor_version, KFD_MINOR_OLDEST);
    kfd->minor_version = version.minor_version;
    return 0;
}

int kfd_require_export(const struct kfd *kfd, struct error *error)
{
    if (kfd->minor_version >= KFD_MINOR_WITH_EXPORT)
        return 0;
    return error_set(error, -EOPNOTSUPP,
                     "KFD's interface is version 1.%u, and sharing its memory needs 1.%d; "
                     "install a newer amdgpu driver, or use a native lease",
                     kfd->minor_version, KFD_MINOR_WITH_EXPORT);
}

int kfd_require_sdma(const struct kfd_gpu *gpu, struct error *error)
{
    if (gpu->sdma_version != 0)
        return 0;
    return error_set(error, -EOPNOTSUPP,
                     "the GPU at renderD%u has gfx target version %u, and brokered queues need gfx9 to gfx12.0; "
                     "use a native lease",
                     gpu->render_minor, gpu->gfx_target_version);
}

/* kfd_create_process gives EINVAL while any GPU of the host is being reset, suspended or partitioned. No event says
 * when that is over. */
static int open_once_unlocked(void)
{
    struct backoff backoff = backoff_start(UNLOCK_WAIT_MS, LONGEST_PAUSE_MS);
    int fd;

    do
        fd = file_open(O_RDWR, "/dev/kfd");
    while (fd == -EINVAL && backoff_wait(&backoff));
    return fd;
}

int kfd_open(struct kfd *kfd, struct error *error)
{
    struct kfd_ioctl_set_xnack_mode_args xnack = {.xnack_enabled = 0};

    kfd->fd = open_once_unlocked();
    if (kfd->fd < 0)
        return error_set(error, kfd->fd, "cannot open /dev/kfd: %m%s",
                         kfd->fd == -EINVAL ? "; the driver has locked it. If a GPU is being reset, suspended or "
                                              "partitioned, try again; otherwise see `gpuvalet doctor`"
                                            : "");
    int r = check_version(kfd, error);
    if (r < 0)
        return r;
    /* With XNACK the driver would page in whatever address the GPU touches, and so lend a client all of our memory.
     * Turning it off is EPERM only on a kernel built without that paging. */
    r = kfd_ioctl(kfd, AMDKFD_IOC_SET_XNACK_MODE, &xnack);
    if (r < 0 && r != -EPERM)
        return error_set(error, r, "cannot turn XNACK off: %m");
    return 0;
}

static int acquire_gpu(struct kfd_gpu *gpu, struct error *error)
{
    gpu->render_fd = file_open(O_RDWR, "/dev/dri/renderD%u", gpu->render_minor);
    if (gpu->render_fd < 0)
        return error_set(error, gpu->render_fd, "cannot open /dev/dri/renderD%u: %m", gpu->render_minor);

    struct kfd_ioctl_acquire_vm_args vm = {.drm_fd = (uint32_t)gpu->render_fd, .gpu_id = gpu->id};
    int r = kfd_ioctl(gpu->kfd, AMDKFD_IOC_ACQUIRE_VM, &vm);
    if (r < 0)
        return error_set(error, r, "KFD did not take the address space of renderD%u: %m", gpu->render_minor);

    /* From gfx10 on, nothing else sets up the process's apertures. */
    struct kfd_ioctl_set_memory_policy_args policy = {
        .gpu_id = gpu->id,
        .default_policy = KFD_IOC_CACHE_POLICY_NONCOHERENT,
        .alternate_policy = KFD_IOC_CACHE_POLICY_COHERENT,
    };
    r = kfd_ioctl(gpu->kfd, AMDKFD_IOC_SET_MEMORY_POLICY, &policy);
    return r < 0 ? error_set(error, r, "cannot set the memory policy of renderD%u: %m", gpu->render_minor) : 0;
}

int kfd_acquire_gpus(struct kfd *kfd, struct error *error)
{
    struct kfd_runtime_call runtime = {.mode = KFD_RUNTIME_ON};

    for (size_t i = 0; i < kfd->gpu_count; i++) {
        int r = acquire_gpu(&kfd->gpus[i], error);
        if (r < 0)
            return r;
    }
    /* This also clears what the MES scheduler has kept of an earlier process. It must come before any queue. */
    int r = kfd->minor_version >= KFD_MINOR_WITH_RUNTIME ? kfd_ioctl(kfd, KFD_CALL_RUNTIME, &runtime) : 0;
    return r < 0 ? error_set(error, r, "cannot enable KFD's runtime: %m") : 0;
}

int kfd_read_clock(struct kfd_gpu *gpu, struct error *error)
{
    struct drm_amdgpu_info_device device = {0};
    struct drm_amdgpu_info query = {
        .return_pointer = (uintptr_t)&device, .return_size = sizeof(device), .query = AMDGPU_INFO_DEV_INFO};

    if (ioctl(gpu->render_fd, DRM_IOCTL_AMDGPU_INFO, &query) < 0)
        return error_set(error, -errno, "cannot read the clock rate of renderD%u: %m", gpu->render_minor);
    gpu->clock_khz = device.gpu_counter_freq;
    return 0;
}

uint64_t kfd_available_vram(struct kfd_gpu *gpu)
{
    struct kfd_ioctl_get_available_memory_args query = {.gpu_id = gpu->id};

    if (kfd_ioctl(gpu->kfd, AMDKFD_IOC_AVAILABLE_MEMORY, &query) < 0)
        return 0;
    /* A report of 0 does not say by how much the rounded sizes exceed the limit. */
    if (query.available > 0 || gpu->kfd_vram_rounded < gpu->kfd_vram_room)
        gpu->kfd_vram_room = query.available + gpu->kfd_vram_rounded;
    uint64_t used = gpu->kfd_vram_bytes + gpu->gem_vram_bytes;
    return gpu->kfd_vram_room > used ? gpu->kfd_vram_room - used : 0;
}
