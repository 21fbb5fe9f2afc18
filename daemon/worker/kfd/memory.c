#include "daemon/worker/kfd/memory.h"

#include "common/base/scope.h"
#include "daemon/worker/kfd/gem.h"
#include "daemon/worker/kfd/handles.h"
#include "daemon/worker/kfd/kfd_abi.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
    LARGE_PAGE = 2 << 20,
    TRIES = 64,              /* after -ESTALE, which needs a neighbour's call to fall between two of ours */
    KEPT_RANGES_MAX = 32768, /* half of the mappings that a process may have */
};

#define KEPT_BYTES_MAX (UINT64_C(32) << 40) /* a quarter of the address space */

/* The addresses of freed memory that no new memory may have, as a ring. Like the address space, it is the process's. */
static struct {
    struct iovec ranges[KEPT_RANGES_MAX];
    size_t oldest, count;
    uint64_t bytes;
} kept;

uint64_t memory_round(uint64_t size)
{
    return roundup(size, (uint64_t)getpagesize());
}

bool memory_is_mappable(const struct memory *memory)
{
    return memory->kind != MEMORY_VRAM || memory->gpu->large_bar;
}

static uint32_t allocation_flags(const struct memory *memory)
{
    uint32_t flags =
        1U << 31 /* writable: the header's own constant overflows an int */ | KFD_IOC_ALLOC_MEM_FLAGS_NO_SUBSTITUTE;

    if (memory->kind == MEMORY_VRAM)
        return flags | KFD_IOC_ALLOC_MEM_FLAGS_VRAM | KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE |
               (memory->gpu->large_bar ? KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC : 0U);
    /* Coherent alone is still cached on gfx9.4.3 and gfx12. */
    flags |= memory->kind == MEMORY_HOST ? KFD_IOC_ALLOC_MEM_FLAGS_USERPTR : KFD_IOC_ALLOC_MEM_FLAGS_GTT;
    flags |= KFD_IOC_ALLOC_MEM_FLAGS_COHERENT | KFD_IOC_ALLOC_MEM_FLAGS_UNCACHED;
    return flags | (memory->kind == MEMORY_CONTROL ? KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE : 0U);
}

/* At least one page after the buffer stays unmapped, so that an overrun faults. */
static int reserve_address(struct memory *memory)
{
    uint64_t alignment = memory->size >= LARGE_PAGE ? LARGE_PAGE : memory_round(1);
    size_t size = memory->size + alignment;
    void *start = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (start == MAP_FAILED)
        return -errno;
    memory->reservation = start;
    memory->reservation_size = size;
    memory->address = roundup((uintptr_t)start, alignment);
    return 0;
}

static uint32_t list_gpus(const struct kfd *kfd, uint64_t gpus, uint32_t ids[KFD_GPU_MAX])
{
    uint32_t count = 0;

    for (size_t i = 0; i < kfd->gpu_count; i++)
        if (gpus >> i & 1)
            ids[count++] = kfd->gpus[i].id;
    return count;
}

int memory_map_on(struct memory *memory, uint64_t gpus)
{
    const struct kfd *kfd = memory->gpu->kfd;
    uint32_t ids[KFD_GPU_MAX];
    uint64_t missing = gpus & ~memory->mapped_gpus;
    struct kfd_ioctl_map_memory_to_gpu_args map = {
        .handle = memory->handle, .device_ids_array_ptr = (uintptr_t)ids, .n_devices = list_gpus(kfd, missing, ids)};
    int r = map.n_devices > 0 ? kfd_ioctl(kfd, AMDKFD_IOC_MAP_MEMORY_TO_GPU, &map) : 0;

    for (uint32_t done = r == 0 ? map.n_devices : map.n_success; done > 0; done--) {
        memory->mapped_gpus |= missing & -missing;
        missing &= missing - 1;
    }
    return r;
}

static int map_here(struct memory *memory, int fd, uint64_t offset)
{
    char *place = (char *)memory->reservation + (memory->address - (uintptr_t)memory->reservation);

    if (mmap(place, memory->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, (off_t)offset) == MAP_FAILED)
        return -errno;
    memory->bytes = place;
    return 0;
}

/* As amdgpu_amdkfd_reserve_mem_limit counts VRAM for the report of what is free. */
static uint64_t reported_size(const struct memory *memory)
{
    return memory->gpu->kfd->integrated ? memory->size : roundup(memory->size, (uint64_t)LARGE_PAGE);
}

/* For MEMORY_HOST the offset is the address of the pages. */
static int create(struct memory *memory)
{
    struct kfd_ioctl_alloc_memory_of_gpu_args allocation = {
        .va_addr = memory->address,
        .size = memory->size,
        .mmap_offset = (uintptr_t)memory->bytes,
        .gpu_id = memory->gpu->id,
        .flags = allocation_flags(memory),
    };
    int r = kfd_ioctl(memory->gpu->kfd, AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, &allocation);

    if (r < 0)
        return r;
    memory->handle = allocation.handle;
    memory->from_kfd = memory->kind == MEMORY_VRAM;
    if (memory->from_kfd) {
        memory->gpu->kfd_vram_bytes += memory->size;
        memory->gpu->kfd_vram_rounded += reported_size(memory);
    }
    if (memory->kind != MEMORY_HOST && memory->gpu->kfd->minor_version >= KFD_MINOR_WITH_EXPORT)
        r = handles_check_allocation(memory->gpu, allocation.handle, allocation.mmap_offset);
    if (r == 0 && memory->kind == MEMORY_CONTROL)
        r = map_here(memory, memory->gpu->render_fd, allocation.mmap_offset);
    return r;
}

static int adopt_memfd(struct memory *memory, int memfd)
{
    int r = map_here(memory, memfd, 0);

    if (r < 0)
        return r;
    /* The driver is about to fault the pages in through this mapping. */
    (void)madvise(memory->bytes, memory->size, MADV_HUGEPAGE);
    return create(memory);
}

/* import_obj_create waits for what the kernel is still doing to the buffer, such as clearing it. */
static int adopt_dmabuf(struct memory *memory, int dmabuf)
{
    struct kfd_ioctl_import_dmabuf_args import = {
        .va_addr = memory->address, .gpu_id = memory->gpu->id, .dmabuf_fd = (uint32_t)dmabuf};
    int r = kfd_ioctl(memory->gpu->kfd, AMDKFD_IOC_IMPORT_DMABUF, &import);

    if (r < 0)
        return r;
    memory->handle = import.handle;
    return handles_check_import(memory->gpu, import.handle, dmabuf);
}

static int obtain(struct memory *memory, int fd)
{
    if (fd >= 0)
        return memory->kind == MEMORY_HOST ? adopt_memfd(memory, fd) : adopt_dmabuf(memory, fd);
    /* The render node would go past KFD's limit, and make room by evicting memory that queues need. On a shared
     * GPU that does not bar KFD's own allocations, or a neighbour's many small buffers could bar them all. */
    if (memory->kind == MEMORY_VRAM && memory->gpu->gem_vram_bytes > 0 &&
        (memory->from_gem || !memory->gpu->kfd->shared) &&
        kfd_available_vram(memory->gpu) < (memory->from_gem ? 1 : memory->size))
        return -ENOMEM;
    if (!memory->from_gem)
        return create(memory);
    AUTO_CLOSE int dmabuf = gem_cleared_vram(memory->gpu, memory->size);
    return dmabuf < 0 ? dmabuf : adopt_dmabuf(memory, dmabuf);
}

/* MEMORY_CONTROL is mapped on its own GPU only. That keeps the worker's rings out of reach of the client's queues on
 * other GPUs, which are not paused while those rings are in use. */
static int set_up(struct memory *memory, int fd, struct error *error)
{
    const char *name = memory->kind == MEMORY_VRAM   ? "VRAM"
                       : memory->kind == MEMORY_HOST ? "host memory"
                                                     : "GTT memory";
    bool everywhere = memory->kind == MEMORY_GTT || memory->kind == MEMORY_HOST;
    int r = reserve_address(memory);

    if (r < 0)
        return error_set(error, r, "cannot reserve addresses for %" PRIu64 " bytes of %s: %m", memory->size, name);
    r = obtain(memory, fd);
    if (r == -ESTALE)
        return error_set(error, r, "the driver keeps mistaking %s for another process's; try again", name);
    if (r < 0)
        return error_set(error, r, "the driver refused %" PRIu64 " bytes of %s: %m", memory->size, name);
    r = memory_map_on(memory, everywhere ? UINT64_MAX : UINT64_C(1) << (memory->gpu - memory->gpu->kfd->gpus));
    return r < 0 ? error_set(error, r, "cannot map %" PRIu64 " bytes of %s for the GPU: %m", memory->size, name) : 0;
}

static int make(struct memory *memory, struct memory wanted, int fd, struct error *error)
{
    int r = -ESTALE;

    wanted.size = memory_round(wanted.size);
    for (int tries = 0; r == -ESTALE && tries < TRIES; tries++) {
        *memory = wanted;
        wanted.gpu->gem_vram_bytes += wanted.from_gem ? wanted.size : 0;
        r = set_up(memory, fd, error);
        if (r < 0)
            memory_free(memory);
    }
    return r;
}

int memory_import(struct memory *memory, struct kfd_gpu *gpu, enum memory_kind kind, uint64_t size, int fd,
                  struct error *error)
{
    assert(fd >= 0);
    return make(memory, (struct memory){.gpu = gpu, .kind = kind, .size = size}, fd, error);
}

int memory_allocate(struct memory *memory, struct kfd_gpu *gpu, enum memory_kind kind, uint64_t size,
                    struct error *error)
{
    assert(kind != MEMORY_HOST);
    if (kind == MEMORY_VRAM && gpu->kfd->has_direct)
        return memory_allocate_cleared(memory, gpu, size, error);
    return make(memory, (struct memory){.gpu = gpu, .kind = kind, .size = size}, -1, error);
}

int memory_allocate_cleared(struct memory *memory, struct kfd_gpu *gpu, uint64_t size, struct error *error)
{
    return make(memory, (struct memory){.gpu = gpu, .kind = MEMORY_VRAM, .size = size, .from_gem = true}, -1, error);
}

int memory_query_dmabuf(const struct kfd *kfd, int dmabuf, struct dmabuf_info *info)
{
    /* The driver refuses a buffer whose metadata would not fit, and amdgpu_gem_metadata_ioctl allows this much. */
    uint32_t metadata[64];
    struct kfd_ioctl_get_dmabuf_info_args query = {
        .metadata_ptr = (uintptr_t)metadata, .metadata_size = sizeof(metadata), .dmabuf_fd = (uint32_t)dmabuf};
    int r = kfd_ioctl(kfd, AMDKFD_IOC_GET_DMABUF_INFO, &query);

    *info = (struct dmabuf_info){.kind = query.flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM ? MEMORY_VRAM : MEMORY_GTT,
                                 .size = query.size,
                                 .gpu_id = query.gpu_id};
    return r;
}

int memory_export(const struct memory *memory, struct error *error)
{
    int r = kfd_require_export(memory->gpu->kfd, error);

    if (r < 0)
        return r;
    int dmabuf = handles_export(memory->gpu->kfd, memory->handle);
    return dmabuf < 0 ? error_set(error, dmabuf, "cannot export GPU memory as a dma-buf: %m") : dmabuf;
}

static int release(const struct memory *memory)
{
    uint32_t ids[KFD_GPU_MAX];
    struct kfd_ioctl_unmap_memory_from_gpu_args unmap = {.handle = memory->handle,
                                                         .device_ids_array_ptr = (uintptr_t)ids,
                                                         .n_devices =
                                                             list_gpus(memory->gpu->kfd, memory->mapped_gpus, ids)};
    struct kfd_ioctl_free_memory_of_gpu_args release = {.handle = memory->handle};

    int r = unmap.n_devices > 0 ? kfd_ioctl(memory->gpu->kfd, AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU, &unmap) : 0;
    return r < 0 ? r : kfd_ioctl(memory->gpu->kfd, AMDKFD_IOC_FREE_MEMORY_OF_GPU, &release);
}

/* The new mapping lets go of a memfd's pages. The oldest addresses make room, or a long loop would use them all up. */
static void keep_address(const struct memory *memory)
{
    (void)mmap(memory->reservation, memory->reservation_size, PROT_NONE,
               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
    while (kept.count == KEPT_RANGES_MAX || kept.bytes > KEPT_BYTES_MAX) {
        struct iovec oldest = kept.ranges[kept.oldest];

        munmap(oldest.iov_base, oldest.iov_len);
        kept.bytes -= oldest.iov_len;
        kept.oldest = (kept.oldest + 1) % KEPT_RANGES_MAX;
        kept.count--;
    }
    kept.ranges[(kept.oldest + kept.count++) % KEPT_RANGES_MAX] =
        (struct iovec){memory->reservation, memory->reservation_size};
    kept.bytes += memory->reservation_size;
}

void memory_free(struct memory *memory)
{
    if (memory->from_gem)
        memory->gpu->gem_vram_bytes -= memory->size;
    if (memory->from_kfd) {
        memory->gpu->kfd_vram_bytes -= memory->size;
        memory->gpu->kfd_vram_rounded -= reported_size(memory);
    }
    bool released = memory->reservation && (memory->handle == 0 || release(memory) == 0);
    if (released && memory->keep_address)
        keep_address(memory);
    else if (released)
        munmap(memory->reservation, memory->reservation_size);
    *memory = (struct memory){0};
}
