#include "daemon/worker/server/buffers.h"

#include "common/base/scope.h"
#include "daemon/worker/kfd/clear.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

int client_allocate_vram(struct client *client, struct memory *memory, struct kfd_gpu *gpu, uint64_t size,
                         struct error *error)
{
    if (client->kfd.has_direct)
        return memory_allocate(memory, gpu, MEMORY_VRAM, size, error);
    usage_view_await_turn(&client->accounting.usage_view);
    int r = client_set_running(client, gpu, false, error);
    if (r < 0)
        return r;
    r = clear_allocate_vram(memory, gpu, size, error);
    int resumed = client_set_running(client, gpu, true, error);
    return resumed < 0 ? resumed : r;
}

/* The estimate that bars the render node can be too low. KFD's own limit is exact, and worth a pause. */
static int allocate_unpaused(struct client *client, struct memory *memory, struct kfd_gpu *gpu, uint64_t size,
                             struct error *error)
{
    int r = memory_allocate_cleared(memory, gpu, size, error);

    return r == -ENOMEM ? client_allocate_vram(client, memory, gpu, size, error) : r;
}

static int admit_buffer(struct client *client, const Worker__Allocate *request, struct kfd_gpu **gpu,
                        enum memory_kind *kind, struct error *error)
{
    int r = client_gpu(client, request->gpu, gpu, error);

    *kind = request->memory == WORKER__ALLOCATE__MEMORY__VRAM ? MEMORY_VRAM : MEMORY_GTT;
    if (r < 0)
        return r;
    if (request->memory != WORKER__ALLOCATE__MEMORY__VRAM && request->memory != WORKER__ALLOCATE__MEMORY__GTT)
        return error_set(error, -EINVAL, "there is no kind of memory %d: ask for VRAM or GTT", (int)request->memory);
    if (request->size == 0)
        return error_set(error, -EINVAL, "a buffer needs at least one byte");
    return accounting_reserve(&client->accounting, *gpu, *kind, request->size, 1, error);
}

int client_allocate_buffer(struct client *client, const Worker__Allocate *request, Worker__Buffer *reply,
                           struct frame_fds *fds, struct error *error)
{
    struct kfd_gpu *gpu;
    enum memory_kind kind;
    int r = admit_buffer(client, request, &gpu, &kind, error);

    if (r < 0)
        return r;
    struct client_buffer *buffer = calloc(1, sizeof(*buffer));
    if (!buffer)
        return error_set(error, -ENOMEM, "the worker is out of memory");
    /* GTT pages come zeroed from every kernel. */
    if (kind != MEMORY_VRAM)
        r = memory_allocate(&buffer->memory, gpu, kind, request->size, error);
    else if (request->unpaused && gpu->gem_wiped)
        r = allocate_unpaused(client, &buffer->memory, gpu, request->size, error);
    else
        r = client_allocate_vram(client, &buffer->memory, gpu, request->size, error);
    if (r == 0)
        r = frame_fds_add(fds, accounting_export(&client->accounting, &buffer->memory, error));
    if (r < 0) {
        memory_free(&buffer->memory);
        free(buffer);
        return r;
    }
    reply->id = buffer->id = ++client->last_id;
    reply->address = buffer->memory.address;
    reply->size = buffer->memory.size;
    reply->mappable = memory_is_mappable(&buffer->memory);
    reply->has_exportable = reply->exportable = true;
    LIST_INSERT_HEAD(&client->buffers, buffer, link);
    return 0;
}

/* KFD keeps a buffer's one dma-buf, so this is the file that was checked and counted at the allocation. */
int client_export_buffer(struct client *client, uint64_t id, struct frame_fds *fds, struct error *error)
{
    const struct client_buffer *buffer;

    LIST_FOREACH(buffer, &client->buffers, link)
        if (buffer->id == id && !buffer->imported)
            return frame_fds_add(fds, memory_export(&buffer->memory, error));
    return error_set(error, -ENOENT, "the worker has allocated no buffer %" PRIu64, id);
}

int client_free_buffer(struct client *client, uint64_t id, bool keep_address, struct error *error)
{
    struct client_buffer *buffer;

    LIST_FOREACH(buffer, &client->buffers, link) {
        if (buffer->id != id)
            continue;
        LIST_REMOVE(buffer, link);
        if (buffer->imported)
            accounting_remove_import(&client->accounting, &buffer->memory);
        accounting_note_free(&client->accounting, buffer->memory.size);
        buffer->memory.keep_address = keep_address;
        memory_free(&buffer->memory);
        free(buffer);
        return 0;
    }
    return error_set(error, -ENOENT, "there is no buffer %" PRIu64, id);
}

/* What a descriptor that a client sends turns out to be. */
struct import_source {
    struct kfd_gpu *gpu;
    enum memory_kind kind;
    uint64_t size;
    bool has_holes;
};

/* Pages that vanished under the GPU would leave the driver trying for ever to get them back. */
static int examine_memfd(int fd, int seals, struct import_source *source, struct error *error)
{
    if (!(seals & F_SEAL_SHRINK) || !(seals & F_SEAL_GROW))
        return error_set(error, -EINVAL, "the memfd's size is not sealed; add F_SEAL_SHRINK and F_SEAL_GROW");
    if (seals & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE))
        return error_set(error, -EACCES, "the memfd is sealed against writing, and the GPU's mapping is writable");
    struct stat file;
    if (fstat(fd, &file) < 0)
        return error_set(error, -errno, "cannot read the memfd's size: %m");
    source->kind = MEMORY_HOST;
    source->size = (uint64_t)file.st_size;
    source->has_holes = (uint64_t)file.st_blocks * S_BLKSIZE < source->size;
    if (source->size == 0 || source->size % memory_round(1) != 0)
        return error_set(error, -EINVAL, "the memfd has %" PRIu64 " bytes; give it whole pages, and at least one",
                         source->size);
    return 0;
}

static int examine_dmabuf(struct kfd *kfd, int fd, struct import_source *source, struct error *error)
{
    struct dmabuf_info info;

    if (memory_query_dmabuf(kfd, fd, &info) < 0)
        return error_set(error, -EINVAL, "the descriptor is neither a memfd nor a dma-buf of an AMD GPU's VRAM or GTT");
    source->kind = info.kind;
    source->size = info.size;
    for (size_t i = 0; i < kfd->gpu_count; i++)
        if (kfd->gpus[i].id == info.gpu_id)
            source->gpu = &kfd->gpus[i];
    if (source->kind == MEMORY_VRAM && source->gpu->id != info.gpu_id)
        return error_set(error, -EXDEV, "the dma-buf is VRAM of a GPU that is not in this lease; copy it through GTT");
    return 0;
}

static int examine(struct kfd *kfd, int fd, struct import_source *source, struct error *error)
{
    int seals = fcntl(fd, F_GET_SEALS);

    /* import_obj_create would make a read-only dma-buf writable. */
    if ((fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDWR)
        return error_set(error, -EACCES, "the descriptor is not open for reading and writing, as the GPU's mapping is");
    return seals >= 0 ? examine_memfd(fd, seals, source, error) : examine_dmabuf(kfd, fd, source, error);
}

int client_import_buffer(struct client *client, int fd, Worker__Buffer *reply, struct error *error)
{
    struct import_source source = {0};
    int r = client_gpu(client, 0, &source.gpu, error);

    if (r == 0)
        r = examine(&client->kfd, fd, &source, error);
    if (r == 0)
        r = accounting_reserve(&client->accounting, source.gpu, source.kind, source.size, 1, error);
    if (r < 0)
        return r;
    /* A page is charged to the cgroup that touches it first, and the driver would touch them all as the worker. */
    if (source.has_holes && client->accounting.quota.client_limited)
        return error_set(error, -ENODATA,
                         "the memfd has holes, whose pages would not count against the limits of the caller's "
                         "cgroup; fill them with fallocate() first");
    struct client_buffer *buffer = calloc(1, sizeof(*buffer));
    if (!buffer)
        return error_set(error, -ENOMEM, "the worker is out of memory");
    r = memory_import(&buffer->memory, source.gpu, source.kind, source.size, fd, error);
    if (r < 0) {
        free(buffer);
        return r;
    }
    buffer->imported = true;
    accounting_add_import(&client->accounting, &buffer->memory);
    LIST_INSERT_HEAD(&client->buffers, buffer, link);
    reply->id = buffer->id = ++client->last_id;
    reply->address = buffer->memory.address;
    reply->size = buffer->memory.size;
    reply->mappable = memory_is_mappable(&buffer->memory);
    reply->has_gpu = reply->has_memory = true;
    reply->gpu = (uint32_t)(source.gpu - client->kfd.gpus);
    reply->memory = source.kind == MEMORY_HOST   ? WORKER__ALLOCATE__MEMORY__HOST
                    : source.kind == MEMORY_VRAM ? WORKER__ALLOCATE__MEMORY__VRAM
                                                 : WORKER__ALLOCATE__MEMORY__GTT;
    return 0;
}

static int map_on_peer(struct memory *memory, const struct kfd_gpu *gpu, struct error *error)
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

int client_share_buffer(struct client *client, const Worker__Share *request, struct error *error)
{
    struct client_buffer *buffer;
    struct kfd_gpu *gpu;
    int r = client_gpu(client, request->gpu, &gpu, error);

    if (r < 0)
        return r;
    LIST_FOREACH(buffer, &client->buffers, link)
        if (buffer->id == request->buffer)
            return map_on_peer(&buffer->memory, gpu, error);
    return error_set(error, -ENOENT, "there is no buffer %" PRIu64, request->buffer);
}
