#include "client/lib/broker/buffer.h"

#include "client/lib/broker/retire.h"
#include "common/base/scope.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/memfd.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    HUGE_PAGE = 2 << 20
};

static atomic_size_t descriptors;

uint64_t buffer_descriptor_limit(void)
{
    struct rlimit limit = {0};

    (void)getrlimit(RLIMIT_NOFILE, &limit);
    return limit.rlim_cur;
}

bool buffer_descriptors_are_plentiful(void)
{
    return atomic_load(&descriptors) < buffer_descriptor_limit() / 2;
}

static void keep_descriptor(struct gpuvalet_buffer *buffer, int fd)
{
    buffer->dmabuf = fd;
    atomic_fetch_add(&descriptors, fd >= 0);
}

static void drop_descriptor(struct gpuvalet_buffer *buffer)
{
    atomic_fetch_sub(&descriptors, buffer->dmabuf >= 0);
    scope_close(&buffer->dmabuf);
}

static void take_id(struct gpuvalet_buffer *buffer, uint64_t id)
{
    buffer->id = id;
    atomic_fetch_add(&buffer->lease->broker.own_buffers, id != 0);
}

struct gpuvalet_buffer *buffer_new_handle(struct gpuvalet_lease *lease, size_t gpu, enum gpuvalet_memory memory,
                                          uint64_t size)
{
    struct gpuvalet_buffer *made = lease_new_handle(lease, sizeof(*made));

    if (made)
        *made = (struct gpuvalet_buffer){.lease = lease, .gpu = gpu, .memory = memory, .size = size, .dmabuf = -1};
    return made;
}

void buffer_expose(const struct gpuvalet_buffer *buffer)
{
    if (buffer->memory == GPUVALET_VRAM)
        atomic_store(&buffer->lease->broker.vram_exposed, true);
}

void buffer_abandon(void *object)
{
    struct gpuvalet_buffer *buffer = object;

    if (buffer->bytes)
        munmap(buffer->bytes, buffer->whole_size);
    drop_descriptor(buffer);
    atomic_fetch_sub(&buffer->lease->broker.own_buffers, buffer->id != 0);
    lease_free_handle(buffer->lease, buffer, sizeof(*buffer));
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

static int map_once(struct gpuvalet_buffer *buffer, int fd)
{
    if (buffer->bytes)
        return 0;
    if (buffer->is_global)
        return client_fail(-ENOTSUP, "a global variable cannot be mapped; use gpuvalet_buffer_read() and "
                                     "gpuvalet_buffer_write()");
    /* The driver would allow the mapping, but at each access it would move the buffer and stop the queues. */
    if (!buffer->mappable)
        return client_fail(-ENOTSUP, "the CPU cannot map this GPU's VRAM, because its BAR is small; "
                                     "use gpuvalet_buffer_read() and gpuvalet_buffer_write()");
    void *bytes = buffer->memory == GPUVALET_HOST
                      ? buffer_map_host(buffer)
                      : mmap(NULL, buffer->whole_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (bytes == MAP_FAILED)
        return client_fail(-errno, "cannot map a buffer of %" PRIu64 " bytes: %m", buffer->size);
    buffer->bytes = bytes;
    return 0;
}

static int allocate(struct gpuvalet_buffer *buffer, bool unpaused)
{
    Worker__Allocate wanted = WORKER__ALLOCATE__INIT;
    Worker__Request request = WORKER__REQUEST__INIT;
    struct worker_reply reply = {0};

    wanted.gpu = buffer->gpu < UINT32_MAX ? (uint32_t)buffer->gpu : UINT32_MAX;
    wanted.memory = buffer->memory == GPUVALET_VRAM ? WORKER__ALLOCATE__MEMORY__VRAM : WORKER__ALLOCATE__MEMORY__GTT;
    wanted.size = buffer->size;
    wanted.has_unpaused = wanted.unpaused = unpaused;
    request.body_case = WORKER__REQUEST__BODY_ALLOCATE;
    request.allocate = &wanted;
    int r = retire_call(buffer->lease, &request, NULL, &reply);
    const Worker__Buffer *given = r == 0 ? reply.message->buffer : NULL;
    if (given && given->size >= buffer->size && reply.fds.count > 0) {
        take_id(buffer, given->id);
        buffer->address = given->address;
        buffer->whole_size = given->size;
        buffer->mappable = given->mappable;
        /* GTT outlives its lease, for which it needs a mapping if it has no descriptor. */
        if (!given->exportable || buffer_descriptors_are_plentiful() ||
            (buffer->memory == GPUVALET_GTT && map_once(buffer, reply.fds.fd[0]) < 0))
            keep_descriptor(buffer, worker_reply_take_fd(&reply, 0));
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
    int r = retire_call(buffer->lease, &request, &(struct frame_fds){1, {buffer->dmabuf}}, &reply);
    const Worker__Buffer *given = r == 0 ? reply.message->buffer : NULL;
    if (given && given->has_memory && given->size <= INT64_MAX && given->size % (uint64_t)getpagesize() == 0) {
        take_id(buffer, given->id);
        buffer->gpu = given->gpu;
        buffer->memory = (enum gpuvalet_memory)given->memory;
        buffer->address = given->address;
        buffer->size = buffer->whole_size = given->size;
        buffer->mappable = given->mappable;
        buffer_expose(buffer);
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
    int r = lease_check(lease);

    *buffer = NULL;
    if (r < 0)
        return r;
    struct gpuvalet_buffer *made = buffer_new_handle(lease, 0, GPUVALET_HOST, 0);
    if (!made)
        return client_fail_memory();
    keep_descriptor(made, fcntl(fd, F_DUPFD_CLOEXEC, 0));
    r = made->dmabuf < 0 ? client_fail(-errno, "cannot import descriptor %d: %m", fd) : offer(made);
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
    bool huge = size >= HUGE_PAGE;
    uint64_t whole_size = roundup(size, huge ? HUGE_PAGE : (uint64_t)getpagesize());
    int fd = huge ? make_memfd(whole_size, MFD_HUGETLB | MFD_HUGE_2MB) : -1;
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

int buffer_new_own(struct gpuvalet_lease *lease, size_t gpu, enum gpuvalet_memory memory, uint64_t size, bool unpaused,
                   struct gpuvalet_buffer **buffer)
{
    *buffer = NULL;
    if (memory == GPUVALET_HOST)
        return buffer_new_host(lease, size, buffer);
    struct gpuvalet_buffer *made = buffer_new_handle(lease, gpu, memory, size);
    if (!made)
        return client_fail_memory();
    int r = allocate(made, unpaused);
    if (r < 0) {
        buffer_abandon(made);
        return r;
    }
    lease_add_resource(lease, &made->resource, made, buffer_abandon);
    *buffer = made;
    return 0;
}

void buffer_take_memory(struct gpuvalet_buffer *buffer, struct gpuvalet_buffer *own)
{
    struct gpuvalet_lease *lease = buffer->lease;

    pthread_mutex_lock(&lease->broker.lock);
    LIST_REMOVE(&own->resource, entry);
    buffer->id = own->id;
    buffer->address = own->address;
    buffer->whole_size = own->whole_size;
    buffer->dmabuf = own->dmabuf;
    buffer->bytes = own->bytes;
    buffer->block = NULL;
    buffer->range = NULL;
    pthread_mutex_unlock(&lease->broker.lock);
    lease_free_handle(lease, own, sizeof(*own));
}

int gpuvalet_buffer_share(struct gpuvalet_buffer *buffer, size_t gpu)
{
    Worker__Share share = WORKER__SHARE__INIT;
    Worker__Request request = WORKER__REQUEST__INIT;
    struct worker_reply reply = {0};
    int r = lease_check(buffer->lease);

    if (r < 0)
        return r;
    if (buffer->is_global)
        return client_fail(-ENOTSUP, "a global variable cannot be shared; load the code on that GPU too");
    share.buffer = (buffer->block ? buffer->block : buffer)->id;
    share.gpu = gpu < UINT32_MAX ? (uint32_t)gpu : UINT32_MAX;
    request.body_case = WORKER__REQUEST__BODY_SHARE;
    request.share = &share;
    r = broker_call(buffer->lease, &request, &reply);
    worker_reply_free(&reply);
    if (r < 0)
        return r;
    atomic_fetch_or(&buffer->shared_with, UINT64_C(1) << gpu);
    buffer_expose(buffer);
    return 0;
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
    if (buffer->block)
        atomic_store(&((struct gpuvalet_buffer *)buffer)->address_known, true);
    return buffer->address;
}

static int export(const struct gpuvalet_buffer *buffer)
{
    Worker__Request request = WORKER__REQUEST__INIT;
    struct worker_reply reply = {0};

    request.body_case = WORKER__REQUEST__BODY_EXPORT_BUFFER;
    request.export_buffer = buffer->id;
    int r = broker_call(buffer->lease, &request, &reply);
    if (r == 0)
        r = reply.fds.count > 0 ? worker_reply_take_fd(&reply, 0)
                                : client_fail(-EPROTO, "the worker's answer holds no dma-buf");
    worker_reply_free(&reply);
    return r;
}

int buffer_fetch_descriptor(struct gpuvalet_buffer *buffer)
{
    if (buffer->dmabuf >= 0)
        return 0;
    int fd = export(buffer);
    if (fd < 0)
        return fd;
    pthread_mutex_lock(&buffer->lease->broker.lock);
    keep_descriptor(buffer, fd);
    pthread_mutex_unlock(&buffer->lease->broker.lock);
    return 0;
}

int buffer_bytes(struct gpuvalet_buffer *buffer, char **bytes)
{
    struct gpuvalet_buffer *whole = buffer->block ? buffer->block : buffer;
    pthread_mutex_t *lock = &buffer->lease->broker.lock;
    AUTO_CLOSE int borrowed = -1;

    *bytes = NULL;
    pthread_mutex_lock(lock);
    if (!whole->bytes && whole->dmabuf < 0 && whole->mappable && !whole->is_global) {
        pthread_mutex_unlock(lock);
        borrowed = export(whole);
        if (borrowed < 0)
            return borrowed;
        pthread_mutex_lock(lock);
    }
    int r = map_once(whole, borrowed >= 0 ? borrowed : whole->dmabuf);
    if (r == 0)
        *bytes = (char *)whole->bytes + (buffer->address - whole->address);
    pthread_mutex_unlock(lock);
    return r;
}

int gpuvalet_buffer_map(struct gpuvalet_buffer *buffer, void **bytes)
{
    char *mapped = NULL;
    int r = lease_check(buffer->lease);

    if (r == 0)
        r = buffer_bytes(buffer, &mapped);
    if (r == 0) {
        atomic_store(&buffer->address_known, true);
        buffer_expose(buffer);
    }
    *bytes = mapped;
    return r;
}

static void release(struct gpuvalet_lease *lease, uint64_t id, bool early)
{
    Worker__Request request = WORKER__REQUEST__INIT;

    request.body_case = WORKER__REQUEST__BODY_FREE_BUFFER;
    request.free_buffer = id;
    request.has_keep_address = request.keep_address = early;
    broker_notify(lease, &request);
}

void buffer_free_own(struct gpuvalet_buffer *buffer)
{
    struct gpuvalet_lease *lease = buffer->lease;
    uint64_t id = buffer->id;

    lease_remove_resource(lease, &buffer->resource);
    buffer_abandon(buffer);
    retire(lease, release, id);
}
