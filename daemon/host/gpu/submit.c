#include "daemon/host/gpu/submit.h"

#include "common/base/file.h"
#include "common/base/scope.h"

#include <assert.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <xf86drm.h>

#define GIB (UINT64_C(1) << 30)
#define PM4_FILLER 0xffff1000U
#define SDMA_BY_WORDS (2U << 30)

enum {
    AREA_WORDS = SUBMIT_AREA_BYTES / 4,
    JOB_ALIGNMENT = 64, /* in words: the most that any ring asks of a job's start and length */
    FIRST_SDMA_VERSION = 4,
    SDMA_COPY = 1,
    SDMA_FILL = 11,
    SDMA_SPAN = (4 << 20) - GPU_PAGE,
    PAGE_TABLE_RESERVE = 8 << 20, /* AMDGPU_VM_RESERVED_VRAM */
};

static int call(const struct submitter *submitter, unsigned long request, void *arguments)
{
    return drmIoctl(submitter->fd, request, arguments) < 0 ? -errno : 0;
}

int submitter_query(const struct submitter *submitter, uint32_t query, void *answer, size_t size, struct error *error)
{
    struct drm_amdgpu_info info = {.return_pointer = (uintptr_t)answer,
                                   .return_size = (uint32_t)size,
                                   .query = query,
                                   .query_hw_ip.type = AMDGPU_HW_IP_DMA};

    memset(answer, 0, size);
    int r = call(submitter, DRM_IOCTL_AMDGPU_INFO, &info);
    return r < 0 ? error_set(error, r, "the driver does not answer query %#x: %m", query) : 0;
}

int submitter_vram(const struct submitter *submitter, struct vram_usage *usage, struct error *error)
{
    struct drm_amdgpu_memory_info memory;
    int r = submitter_query(submitter, AMDGPU_INFO_MEMORY, &memory, sizeof(memory), error);
    const struct drm_amdgpu_heap_info *vram = &memory.vram;
    uint64_t taken = vram->heap_usage + PAGE_TABLE_RESERVE;

    *usage = (struct vram_usage){.total = vram->total_heap_size,
                                 .pinned = vram->total_heap_size - vram->usable_heap_size - PAGE_TABLE_RESERVE +
                                           submitter->retired,
                                 .used = vram->heap_usage,
                                 .room = vram->total_heap_size - MIN(vram->total_heap_size, taken)};
    return r;
}

int submitter_allocate(const struct submitter *submitter, uint32_t domain, uint64_t flags, uint64_t size,
                       uint32_t *handle, struct error *error)
{
    union drm_amdgpu_gem_create create = {
        .in = {.bo_size = size, .alignment = GPU_PAGE, .domains = domain, .domain_flags = flags}};
    int r = call(submitter, DRM_IOCTL_AMDGPU_GEM_CREATE, &create);

    *handle = create.out.handle;
    return r < 0 ? error_set(error, r, "the driver refused a buffer of %" PRIu64 " bytes: %m", size) : 0;
}

void submitter_free(const struct submitter *submitter, uint32_t handle)
{
    drmCloseBufferHandle(submitter->fd, handle);
}

uint64_t submitter_reserve(struct submitter *submitter, uint64_t size)
{
    uint64_t address = submitter->next_address;

    submitter->next_address += roundup(size, GIB);
    return address;
}

int submitter_map(const struct submitter *submitter, uint32_t operation, uint32_t handle, uint64_t address,
                  uint64_t size, struct error *error)
{
    struct drm_amdgpu_gem_va map = {.handle = handle,
                                    .operation = operation,
                                    .flags = AMDGPU_VM_DELAY_UPDATE | AMDGPU_VM_PAGE_READABLE |
                                             AMDGPU_VM_PAGE_WRITEABLE | AMDGPU_VM_PAGE_EXECUTABLE,
                                    .va_address = address,
                                    .map_size = size};
    int r = call(submitter, DRM_IOCTL_AMDGPU_GEM_VA, &map);

    return r < 0 ? error_set(error, r, "cannot map a buffer for the GPU: %m") : 0;
}

static int make_area(struct submitter *submitter, struct error *error)
{
    int r = submitter_allocate(submitter, AMDGPU_GEM_DOMAIN_GTT, 0, SUBMIT_AREA_BYTES, &submitter->area_handle, error);
    union drm_amdgpu_gem_mmap offset = {.in.handle = submitter->area_handle};

    if (r < 0)
        return r;
    r = call(submitter, DRM_IOCTL_AMDGPU_GEM_MMAP, &offset);
    void *area = r < 0 ? MAP_FAILED
                       : mmap(NULL, SUBMIT_AREA_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, submitter->fd,
                              (off_t)offset.out.addr_ptr);
    if (area == MAP_FAILED)
        return error_set(error, -errno, "cannot map a buffer for packets: %m");
    submitter->area = area;
    submitter->area_address = submitter_reserve(submitter, SUBMIT_AREA_BYTES);
    return submitter_map(submitter, AMDGPU_VA_OP_MAP, submitter->area_handle, submitter->area_address,
                         SUBMIT_AREA_BYTES, error);
}

/* In a memory mode other than NPS1, a render node reaches only its own part of VRAM (amdgpu_xcp_open_device). */
static void choose_node(const char *root, const struct gpu *gpu, const struct partition *partition, char *name,
                        size_t size)
{
    char mode[16];

    text_format(name, size, "renderD%u", (partition ? partition : gpu->partitions)->render_minor);
    if (!partition && file_read(mode, sizeof(mode), GPU_SYSFS "/current_memory_partition", root, gpu->pci) > 0 &&
        strcmp(mode, "NPS1") != 0 && !gpu->nodes[0].render)
        text_format(name, size, "card%u", gpu->nodes[0].minor);
}

/* amdgpu_vram_mgr_do_reserve counts faulty pages as used, but not as pinned. Each has a line that ends in its state.
 * Linux 6.1 shows F for a reserved page, but also for one that a buffer still has, so F cannot be counted. */
static uint64_t retired_bytes(const char *root, const struct gpu *gpu)
{
    int fd = file_open(O_RDONLY, GPU_SYSFS "/ras/gpu_vram_bad_pages", root, gpu->pci);
    AUTO_FCLOSE FILE *pages = fd < 0 ? NULL : fdopen(fd, "r");
    uint64_t bytes = 0;

    for (char line[64]; pages && fgets(line, sizeof(line), pages);)
        bytes += strstr(line, ": R") ? GPU_PAGE : 0;
    return bytes;
}

int submitter_open(struct submitter *submitter, const char *root, const struct gpu *gpu,
                   const struct partition *partition, struct error *error)
{
    struct drm_amdgpu_info_hw_ip engine;
    char node[24];

    choose_node(root, gpu, partition, node, sizeof(node));
    *submitter = (struct submitter){
        .root = root, .gpu = gpu, .fd = file_open(O_RDWR, "%s/dev/dri/%s", root, node), .next_address = GIB};
    submitter->retired = retired_bytes(root, gpu);
    if (submitter->fd < 0)
        return error_set(error, submitter->fd, "cannot open %s/dev/dri/%s: %m", root, node);
    /* A card node answers only a file that was opened while it had no master, so the next must find none either. */
    (void)drmDropMaster(submitter->fd);
    int r = submitter_query(submitter, AMDGPU_INFO_HW_IP_INFO, &engine, sizeof(engine), error);
    if (r == 0 && engine.hw_ip_version_major < FIRST_SDMA_VERSION)
        return error_set(error, -EOPNOTSUPP, "it has no copy engine of Vega's kind or later");
    for (size_t i = 0; r == 0 && i < SUBMIT_CONTEXTS; i++) {
        union drm_amdgpu_ctx context = {.in.op = AMDGPU_CTX_OP_ALLOC_CTX};
        r = call(submitter, DRM_IOCTL_AMDGPU_CTX, &context);
        if (r < 0)
            return error_set(error, r, "cannot make a context on %s: %m; see the kernel's log", node);
        submitter->contexts[i].id = context.out.alloc.ctx_id;
    }
    return r < 0 ? r : make_area(submitter, error);
}

void submitter_close(struct submitter *submitter)
{
    if (submitter->area)
        munmap(submitter->area, SUBMIT_AREA_BYTES);
    if (submitter->next_address)
        scope_close(&submitter->fd);
    *submitter = (struct submitter){0};
}

const uint32_t *submitter_results(struct submitter *submitter, size_t count, uint64_t *address)
{
    size_t start = submitter->used_words;

    *address = submitter->area_address + 4 * start;
    submitter->job_start = submitter->used_words = roundup(start + count, (size_t)JOB_ALIGNMENT);
    return submitter->used_words <= AREA_WORDS ? submitter->area + start : NULL;
}

/* What does not fit is only counted, and fails the job. */
void submitter_add(struct submitter *submitter, const uint32_t *words, size_t count)
{
    if (submitter->used_words + count <= AREA_WORDS)
        memcpy(submitter->area + submitter->used_words, words, 4 * count);
    submitter->used_words += count;
}

/* Zeroes are written by the same packet with which the driver clears. */
void submitter_add_fill(struct submitter *submitter, uint64_t to, uint64_t size, uint32_t word)
{
    for (uint64_t end = to + size; to < end; to += SDMA_SPAN) {
        const uint32_t packet[] = {SDMA_FILL | (word ? SDMA_BY_WORDS : 0), (uint32_t)to, (uint32_t)(to >> 32), word,
                                   (uint32_t)MIN(end - to, SDMA_SPAN) - 1};
        submitter_add(submitter, packet, COUNT_OF(packet));
    }
}

void submitter_add_copy_word(struct submitter *submitter, uint64_t to, uint64_t from)
{
    const uint32_t packet[] = {SDMA_COPY,    sizeof(uint32_t) - 1, 0, (uint32_t)from, (uint32_t)(from >> 32),
                               (uint32_t)to, (uint32_t)(to >> 32)};

    submitter_add(submitter, packet, COUNT_OF(packet));
}

/* A job that a reset cut short fails in several ways, and a job that the reset lost may not fail at all. */
static int check_no_reset(const struct submitter *submitter, int result, struct error *error)
{
    union drm_amdgpu_ctx query = {.in = {.op = AMDGPU_CTX_OP_QUERY_STATE2, .ctx_id = submitter->contexts[0].id}};
    int r = call(submitter, DRM_IOCTL_AMDGPU_CTX, &query);

    if (r < 0)
        return error_set(error, r, "cannot tell whether the GPU was reset: %m");
    if (query.out.state.flags & (AMDGPU_CTX_QUERY2_FLAGS_RESET | AMDGPU_CTX_QUERY2_FLAGS_VRAMLOST) || result == -ETIME)
        return error_set(error, -ECANCELED, "the GPU was reset meanwhile; see the kernel's log");
    return result < 0 ? error_set(error, result, "the driver failed a job: %m; see the kernel's log") : 0;
}

int submitter_start(struct submitter *submitter, uint32_t engine, uint32_t handle, struct error *error)
{
    struct submit_context *context = &submitter->contexts[submitter->jobs++ % SUBMIT_CONTEXTS];

    assert(engine < COUNT_OF(context->last_job));
    do
        submitter_add(submitter, &(uint32_t){engine == AMDGPU_HW_IP_DMA ? 0 : PM4_FILLER}, 1);
    while (submitter->used_words % JOB_ALIGNMENT);
    if (submitter->used_words > AREA_WORDS)
        return error_set(error, -E2BIG, "the packets do not fit in %d bytes", SUBMIT_AREA_BYTES);

    struct drm_amdgpu_bo_list_entry buffers[] = {{.bo_handle = submitter->area_handle}, {.bo_handle = handle}};
    struct drm_amdgpu_bo_list_in list = {
        .bo_number = handle ? 2 : 1, .bo_info_size = sizeof(*buffers), .bo_info_ptr = (uintptr_t)buffers};
    struct drm_amdgpu_cs_chunk_ib packets = {.va_start = submitter->area_address + 4 * submitter->job_start,
                                             .ib_bytes = (uint32_t)(4 * (submitter->used_words - submitter->job_start)),
                                             .ip_type = engine};
    struct drm_amdgpu_cs_chunk chunks[] = {{AMDGPU_CHUNK_ID_BO_HANDLES, sizeof(list) / 4, (uintptr_t)&list},
                                           {AMDGPU_CHUNK_ID_IB, sizeof(packets) / 4, (uintptr_t)&packets}};
    uint64_t pointers[] = {(uintptr_t)&chunks[0], (uintptr_t)&chunks[1]};
    union drm_amdgpu_cs job = {
        .in = {.ctx_id = context->id, .num_chunks = COUNT_OF(chunks), .chunks = (uintptr_t)pointers}};

    submitter->job_start = submitter->used_words;
    int r = call(submitter, DRM_IOCTL_AMDGPU_CS, &job);
    if (r < 0)
        return check_no_reset(submitter, r, error);
    context->last_job[engine] = job.out.handle;
    return 0;
}

int submitter_wait(struct submitter *submitter, struct error *error)
{
    int r = 0;

    for (const struct submit_context *context = submitter->contexts; context < submitter->contexts + SUBMIT_CONTEXTS;
         context++)
        for (uint32_t engine = 0; r == 0 && engine < COUNT_OF(context->last_job); engine++) {
            union drm_amdgpu_wait_cs wait = {.in = {.handle = context->last_job[engine],
                                                    .timeout = UINT64_MAX,
                                                    .ip_type = engine,
                                                    .ctx_id = context->id}};
            r = wait.in.handle ? call(submitter, DRM_IOCTL_AMDGPU_WAIT_CS, &wait) : 0;
        }
    return check_no_reset(submitter, r, error);
}
