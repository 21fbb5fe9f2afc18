#include "client/lib/lease/lease.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static int allocate(struct gpuvalet_buffer *buffer)
{
    Worker__Allocate wanted = WORKER__ALLOCATE__INIT;
    Worker__Request request = WORKER__REQUEST__INIT;
    struct worker_reply reply = {0};

    wanted.gpu = buffer->gpu < UINT32_MAX ? (uint32_t)buffer->gpu : UINT32_MAX;
    wanted.memory = buffer->memory == GPUVALET_VRAM ? WORKER__ALLOCATE__MEMORY__VRAM : WORKER__ALLOCATE__MEMORY__GTT;
    wanted.size = buffer->size;
    request.body_case = WORKER__REQUEST__BODY_ALLOCATE;
    request.allocate = &wanted;
    int r = broker_call(buffer->lease, &request, &reply);
    const Worker__Buffer *given = r == 0 ? reply.message->buffer : NULL;
    if (given && given->size >= buffer->size && reply.fds.count > 0) {
        buffer->id = given->id;
        buffer->address = given->address;
        buffer->whole_size = given->size;
        buffer->mappable = given->mappable;
        buffer->dmabuf = worker_reply_take_fd(&reply, 0);
    } else if (r == 0) {
        r = client_fail(-EPROTO, "the worker's answer holds no buffer");
    }
    worker_reply_free(&reply);
    return r;
}

int gpuvalet_buffer_new(struct gpuvalet_lease *lease, size_t gpu, enum gpuvalet_memory memory, uint64_t size,
                        struct gpuvalet_buffer **buffer)
{
    *buffer = NULL;
    if (memory == GPUVALET_HOST)
        return buffer_new_host(lease, size, buffer);
    if (memory != GPUVALET_VRAM && memory != GPUVALET_GTT)
        return client_fail(-EINVAL, "%d is no kind of memory; use GPUVALET_VRAM, GPUVALET_GTT or GPUVALET_HOST",
                           (int)memory);
    struct gpuvalet_buffer *made = malloc(sizeof(*made));
    if (!made)
        return client_fail_memory();
    *made = (struct gpuvalet_buffer){.lease = lease, .gpu = gpu, .memory = memory, .size = size};
    int r = allocate(made);
    if (r < 0) {
        free(made);
        return r;
    }
    pthread_mutex_lock(&lease->broker.lock);
    LIST_INSERT_HEAD(&lease->broker.buffers, made, entry);
    pthread_mutex_unlock(&lease->broker.lock);
    *buffer = made;
    return 0;
}

uint64_t gpuvalet_buffer_size(const struct gpuvalet_buffer *buffer)
{
    return buffer->size;
}

uint64_t gpuvalet_buffer_address(const struct gpuvalet_buffer *buffer)
{
    return buffer->address;
}

int gpuvalet_buffer_fd(const struct gpuvalet_buffer *buffer)
{
    return buffer->dmabuf;
}

static int map_once(struct gpuvalet_buffer *buffer)
{
    if (buffer->bytes)
        return 0;
    /* The driver would allow it, and at each touch move the buffer and stop the queues. */
    if (!buffer->mappable)
        return client_fail(-ENOTSUP, "the CPU cannot map this GPU's VRAM, because its BAR is small; "
                                     "use gpuvalet_buffer_read() and gpuvalet_buffer_write()");
    void *bytes = buffer->memory == GPUVALET_HOST
                      ? buffer_map_host(buffer)
                      : mmap(NULL, buffer->whole_size, PROT_READ | PROT_WRITE, MAP_SHARED, buffer->dmabuf, 0);
    if (bytes == MAP_FAILED)
        return client_fail(-errno, "cannot map a buffer of %" PRIu64 " bytes: %m", buffer->size);
    buffer->bytes = bytes;
    return 0;
}

int gpuvalet_buffer_map(struct gpuvalet_buffer *buffer, void **bytes)
{
    pthread_mutex_lock(&buffer->lease->broker.lock);
    int r = map_once(buffer);
    *bytes = buffer->bytes;
    pthread_mutex_unlock(&buffer->lease->broker.lock);
    return r;
}

void buffer_abandon(struct gpuvalet_buffer *buffer)
{
    if (buffer->bytes)
        munmap(buffer->bytes, buffer->whole_size);
    if (buffer->dmabuf >= 0)
        close(buffer->dmabuf);
    free(buffer);
}

void gpuvalet_buffer_free(struct gpuvalet_buffer *buffer)
{
    Worker__Request request = WORKER__REQUEST__INIT;

    if (!buffer)
        return;
    struct gpuvalet_lease *lease = buffer->lease;
    request.body_case = WORKER__REQUEST__BODY_FREE_BUFFER;
    request.free_buffer = buffer->id;
    pthread_mutex_lock(&lease->broker.lock);
    LIST_REMOVE(buffer, entry);
    pthread_mutex_unlock(&lease->broker.lock);
    buffer_abandon(buffer);
    broker_tell(lease, &request);
}
