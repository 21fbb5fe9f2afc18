#include "client/lib/broker/buffer.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/memfd.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    HUGE_PAGE = 2 << 20
};

static void buffer_abandon(void *object)
{
    struct gpuvalet_buffer *buffer = object;

    if (buffer->bytes)
        munmap(buffer->bytes, buffer->whole_size);
    if (buffer->dmabuf >= 0)
        close(buffer->dmabuf);
    free(buffer);
}

/* As mmap() would, but at a multiple of 2 MiB. */
static void *buffer_map_host(const struct gpuvalet_buffer *buffer)
{
    size_t size = buffer->whole_size;
    char *room = mmap(NULL, size + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (room == MAP_FAILED)
        return MAP_FAILED;
    size_t before = -(uintptr_t)room % HUGE_PAGE;
    char *bytes = mmap(room + before, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, buffer->dmabuf, 0);
    if (bytes == MAP_FAILED) {
        munmap(room, size + HUGE_PAGE);
        return MAP_FAILED;
    }
    if (before > 0)
        munmap(room, before);
    munmap(bytes + size, HUGE_PAGE - before);
    (void)madvise(bytes, size, MADV_HUGEPAGE);
    return bytes;
}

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

static int offer(struct gpuvalet_buffer *buffer)
{
    Worker__Import import = WORKER__IMPORT__INIT;
    Worker__Request request = WORKER__REQUEST__INIT;
    struct worker_reply reply = {0};

    request.body_case = WORKER__REQUEST__BODY_IMPORT;
    request.import = &import;
    int r = broker_call_with(buffer->lease, &request, &(struct frame_fds){1, {buffer->dmabuf}}, &reply);
    const Worker__Buffer *given = r == 0 ? reply.message->buffer : NULL;
    if (given && given->has_memory && given->size <= INT64_MAX && given->size % (uint64_t)getpagesize() == 0) {
        buffer->id = given->id;
        buffer->gpu = given->gpu;
        buffer->memory = (enum gpuvalet_memory)given->memory;
        buffer->address = given->address;
        buffer->size = buffer->whole_size = given->size;
        buffer->mappable = given->mappable;
    } else if (r == 0) {
        r = client_fail(-EPROTO, "the worker's answer holds no buffer");
    }
    worker_reply_free(&reply);
    return r;
}

/* Faults the memfd's pages in through a mapping, so that they can be huge. The worker has checked the size by now. */
static int supply_pages(struct gpuvalet_buffer *buffer)
{
    struct stat file;

    if (fstat(buffer->dmabuf, &file) < 0)
        return client_fail(-errno, "cannot read a memfd's size: %m");
    buffer->whole_size = (uint64_t)file.st_size;
    void *bytes = buffer_map_host(buffer);
    int r = bytes == MAP_FAILED || madvise(bytes, buffer->whole_size, MADV_POPULATE_WRITE) < 0 ? -errno : 0;
    if (bytes != MAP_FAILED)
        munmap(bytes, buffer->whole_size);
    return r < 0 ? client_fail(r, "cannot get the pages of %" PRIu64 " bytes of host memory: %m", buffer->whole_size)
                 : 0;
}

int gpuvalet_buffer_import(struct gpuvalet_lease *lease, int fd, struct gpuvalet_buffer **buffer)
{
    struct gpuvalet_buffer *made = malloc(sizeof(*made));

    *buffer = NULL;
    if (!made)
        return client_fail_memory();
    *made = (struct gpuvalet_buffer){.lease = lease, .dmabuf = fcntl(fd, F_DUPFD_CLOEXEC, 0)};
    int r = made->dmabuf < 0 ? client_fail(-errno, "cannot import descriptor %d: %m", fd) : offer(made);
    if (r == -ENODATA && (r = supply_pages(made)) == 0)
        r = offer(made);
    if (r < 0) {
        buffer_abandon(made);
        return r;
    }
    lease_add_resource(lease, &made->resource, made, buffer_abandon);
    *buffer = made;
    return 0;
}

/* Mapping huge pages reserves them, or fails if the host has set too few aside. */
static int make_memfd(uint64_t size, unsigned flags)
{
    int fd = memfd_create("gpuvalet-host", MFD_CLOEXEC | MFD_ALLOW_SEALING | flags);
    void *bytes = MAP_FAILED;

    if (fd >= 0 && ftruncate(fd, (off_t)size) == 0 &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (bytes != MAP_FAILED) {
        munmap(bytes, size);
        return fd;
    }
    int r = -errno;
    if (fd >= 0)
        close(fd);
    return r;
}

static int buffer_new_host(struct gpuvalet_lease *lease, uint64_t size, struct gpuvalet_buffer **buffer)
{
    if (size == 0 || size > INT64_MAX - HUGE_PAGE)
        return client_fail(-EINVAL, "a buffer cannot have %" PRIu64 " bytes", size);
    uint64_t whole_size = (size + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
    int fd = make_memfd(whole_size, MFD_HUGETLB | MFD_HUGE_2MB);
    if (fd < 0)
        fd = make_memfd(whole_size, 0);
    if (fd < 0)
        return client_fail(fd, "cannot make %" PRIu64 " bytes of host memory: %m", size);
    int r = gpuvalet_buffer_import(lease, fd, buffer);
    close(fd);
    if (*buffer)
        (*buffer)->size = size;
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
    lease_add_resource(lease, &made->resource, made, buffer_abandon);
    *buffer = made;
    return 0;
}

int gpuvalet_buffer_share(struct gpuvalet_buffer *buffer, size_t gpu)
{
    Worker__Share share = WORKER__SHARE__INIT;
    Worker__Request request = WORKER__REQUEST__INIT;
    struct worker_reply reply = {0};

    share.buffer = buffer->id;
    share.gpu = gpu < UINT32_MAX ? (uint32_t)gpu : UINT32_MAX;
    request.body_case = WORKER__REQUEST__BODY_SHARE;
    request.share = &share;
    int r = broker_call(buffer->lease, &request, &reply);
    worker_reply_free(&reply);
    if (r == 0)
        atomic_fetch_or(&buffer->shared_with, UINT64_C(1) << gpu);
    return r;
}

enum gpuvalet_memory gpuvalet_buffer_memory(const struct gpuvalet_buffer *buffer)
{
    return buffer->memory;
}

size_t gpuvalet_buffer_gpu(const struct gpuvalet_buffer *buffer)
{
    return buffer->gpu;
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
    /* The driver would allow the mapping, but at each access it would move the buffer and stop the queues. */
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

void gpuvalet_buffer_free(struct gpuvalet_buffer *buffer)
{
    Worker__Request request = WORKER__REQUEST__INIT;

    if (!buffer)
        return;
    struct gpuvalet_lease *lease = buffer->lease;
    request.body_case = WORKER__REQUEST__BODY_FREE_BUFFER;
    request.free_buffer = buffer->id;
    lease_remove_resource(lease, &buffer->resource);
    buffer_abandon(buffer);
    broker_notify(lease, &request);
}
