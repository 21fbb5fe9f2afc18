/* Memory that the program brings, and VRAM that it shares between its GPUs. */
#include "client/lib/lease/lease.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/memfd.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    HUGE_PAGE = 2 << 20
};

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

/* Through a mapping, so that they can be huge. Only once the worker has asked, as it refuses too large a size first. */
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
    pthread_mutex_lock(&lease->broker.lock);
    LIST_INSERT_HEAD(&lease->broker.buffers, made, entry);
    pthread_mutex_unlock(&lease->broker.lock);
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

int buffer_new_host(struct gpuvalet_lease *lease, uint64_t size, struct gpuvalet_buffer **buffer)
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

void *buffer_map_host(const struct gpuvalet_buffer *buffer)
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
