/* Memory that a client brings, and VRAM that it shares between its GPUs. The worker never touches either. */
#include "daemon/worker/server/client.h"

#include "common/base/scope.h"
#include "daemon/worker/kfd/kfd_abi.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

struct offer {
    struct kfd_gpu *gpu;
    enum memory_kind kind;
    uint64_t size;
    bool has_holes;
};

/* Pages that vanished under the GPU would leave the driver trying for ever to get them back. */
static int examine_memfd(int fd, int seals, struct offer *offer, struct error *error)
{
    if (!(seals & F_SEAL_SHRINK) || !(seals & F_SEAL_GROW))
        return error_set(error, -EINVAL, "the memfd's size is not sealed; add F_SEAL_SHRINK and F_SEAL_GROW");
    if (seals & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE))
        return error_set(error, -EACCES, "the memfd is sealed against writing, and the GPU's mapping is writable");
    struct stat file;
    if (fstat(fd, &file) < 0)
        return error_set(error, -errno, "cannot read the memfd's size: %m");
    offer->kind = MEMORY_HOST;
    offer->size = (uint64_t)file.st_size;
    offer->has_holes = (uint64_t)file.st_blocks * S_BLKSIZE < offer->size;
    if (offer->size == 0 || offer->size % memory_round(1) != 0)
        return error_set(error, -EINVAL, "the memfd has %" PRIu64 " bytes; give it whole pages, and at least one",
                         offer->size);
    return 0;
}

static int examine_dmabuf(struct kfd *kfd, int fd, struct offer *offer, struct error *error)
{
    /* The driver refuses a buffer whose metadata would not fit, and amdgpu_gem_metadata_ioctl allows this much. */
    uint32_t metadata[64];
    struct kfd_ioctl_get_dmabuf_info_args info = {
        .metadata_ptr = (uintptr_t)metadata, .metadata_size = sizeof(metadata), .dmabuf_fd = (uint32_t)fd};

    if (kfd_call(kfd, AMDKFD_IOC_GET_DMABUF_INFO, &info) < 0)
        return error_set(error, -EINVAL, "the descriptor is neither a memfd nor a dma-buf of an AMD GPU's VRAM or GTT");
    offer->kind = info.flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM ? MEMORY_VRAM : MEMORY_GTT;
    offer->size = info.size;
    for (size_t i = 0; i < kfd->gpu_count; i++)
        if (kfd->gpus[i].id == info.gpu_id)
            offer->gpu = &kfd->gpus[i];
    if (offer->kind == MEMORY_VRAM && offer->gpu->id != info.gpu_id)
        return error_set(error, -EXDEV, "the dma-buf is VRAM of a GPU that is not in this lease; copy it through GTT");
    return 0;
}

static int examine(struct kfd *kfd, int fd, struct offer *offer, struct error *error)
{
    int seals = fcntl(fd, F_GET_SEALS);

    /* import_obj_create would make a read-only dma-buf writable. */
    if ((fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDWR)
        return error_set(error, -EACCES, "the descriptor is not open for reading and writing, as the GPU's mapping is");
    return seals >= 0 ? examine_memfd(fd, seals, offer, error) : examine_dmabuf(kfd, fd, offer, error);
}

int session_import(struct session *session, int fd, Worker__Buffer *reply, struct error *error)
{
    struct offer offer = {0};
    int r = session_gpu(session, 0, &offer.gpu, error);

    if (r == 0)
        r = examine(&session->kfd, fd, &offer, error);
    if (r == 0)
        r = ledger_admit(&session->ledger, offer.gpu, offer.kind, offer.size, 1, error);
    if (r < 0)
        return r;
    /* A page is charged to whoever touches it first, and the driver touches them all in our name. */
    if (offer.has_holes && session->ledger.quota.client_limited)
        return error_set(error, -ENODATA,
                         "the memfd has holes, whose pages would not count against the limits of the caller's "
                         "cgroup; fill them with fallocate() first");
    struct client_buffer *buffer = calloc(1, sizeof(*buffer));
    if (!buffer)
        return error_set(error, -ENOMEM, "the worker is out of memory");
    r = memory_import(&buffer->memory, offer.gpu, offer.kind, offer.size, fd, error);
    if (r < 0) {
        free(buffer);
        return r;
    }
    buffer->imported = true;
    ledger_hold(&session->ledger, &buffer->memory);
    LIST_INSERT_HEAD(&session->buffers, buffer, link);
    reply->id = buffer->id = ++session->last_id;
    reply->address = buffer->memory.address;
    reply->size = buffer->memory.size;
    reply->mappable = memory_is_mappable(&buffer->memory);
    reply->has_gpu = reply->has_memory = true;
    reply->gpu = (uint32_t)(offer.gpu - session->kfd.gpus);
    reply->memory = offer.kind == MEMORY_HOST   ? WORKER__ALLOCATE__MEMORY__HOST
                    : offer.kind == MEMORY_VRAM ? WORKER__ALLOCATE__MEMORY__VRAM
                                                : WORKER__ALLOCATE__MEMORY__GTT;
    return 0;
}

static int share(struct memory *memory, const struct kfd_gpu *gpu, struct error *error)
{
    size_t owner = (size_t)(memory->gpu - gpu->kfd->gpus);
    size_t peer = (size_t)(gpu - gpu->kfd->gpus);

    if (memory->mapped_gpus >> peer & 1)
        return 0;
    if (!(gpu->linked >> owner & 1))
        return error_set(error, -EXDEV,
                         "the lease's GPU %zu cannot map the VRAM of its GPU %zu: neither XGMI nor PCIe peer-to-peer "
                         "links them; copy through a GTT buffer",
                         peer, owner);
    int r = memory_map_on(memory, UINT64_C(1) << peer);
    if (r < 0)
        return error_set(error, r == -EINVAL ? -EXDEV : r,
                         "the driver did not map the VRAM of the lease's GPU %zu on its GPU %zu (%s); copy through a "
                         "GTT buffer",
                         owner, peer, strerror(-r));
    return 0;
}

int session_share(struct session *session, const Worker__Share *request, struct error *error)
{
    struct client_buffer *buffer;
    struct kfd_gpu *gpu;
    int r = session_gpu(session, request->gpu, &gpu, error);

    if (r < 0)
        return r;
    LIST_FOREACH(buffer, &session->buffers, link)
        if (buffer->id == request->buffer)
            return share(&buffer->memory, gpu, error);
    return error_set(error, -ENOENT, "there is no buffer %" PRIu64, request->buffer);
}
