#include "tests/support/mock_kfd.h"

#include "common/base/scope.h"
#include "daemon/worker/kfd/drm_abi.h"
#include "daemon/worker/kfd/kfd_abi.h"
#include "daemon/worker/sandbox/fd_filter.h"
#include "daemon/worker/server/buffers.h"
#include "daemon/worker/server/code.h"
#include "daemon/worker/server/queues.h"
#include "daemon/worker/server/requests.h"
#include "tests/support/mock.h"

#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <xf86drm.h>

enum {
    GPUS = 2,
    MAILBOXES = 1, /* the first allocation */
    ALLOCATIONS_MAX = 128,
    QUEUES_MAX = 64,
    EVENTS_MAX = 128,
    PAGE_SHIFT = 12,
    LOOK_AGAIN_NS = 200000,
};

struct allocation {
    int fd;
    uint64_t address, size;
    char *bytes;       /* NULL while free */
    bool unplaced;     /* made by the render node, and not yet imported */
    uint64_t exported; /* the handle of the allocation that its first export found, or 0 */
};

static struct driver {
    int kfd, render;
    _Atomic uint64_t *doorbells; /* a queue's has its number, on either GPU */
    const void *contents;
    size_t contents_size;
    unsigned mistakes;
    uint64_t available_vram;
    uint64_t room; /* for more allocations */
    struct allocation allocations[ALLOCATIONS_MAX];
    struct kfd_ioctl_create_queue_args queues[QUEUES_MAX];
    struct {
        bool used, set;
    } events[EVENTS_MAX];
} driver = {.kfd = -1, .render = -1};
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t event_set_somewhere = PTHREAD_COND_INITIALIZER;

MOCK(mmap64);
MOCK(ioctl);
MOCK(drmIoctl);
MOCK(drmPrimeFDToHandle);
MOCK(drmPrimeHandleToFD);
MOCK(drmCloseBufferHandle);
MOCK(epoll_ctl);

static void must(bool done)
{
    if (!done)
        abort();
}

static int new_file(size_t size, void **bytes)
{
    int fd = memfd_create("mock-kfd", MFD_CLOEXEC);

    must(fd >= 0 && ftruncate(fd, (off_t)size) == 0);
    *bytes = __real_mmap64(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    must(*bytes != MAP_FAILED);
    return fd;
}

static int allocate(struct kfd_ioctl_alloc_memory_of_gpu_args *wanted)
{
    for (size_t handle = 1; handle < ALLOCATIONS_MAX; handle++) {
        struct allocation *allocation = &driver.allocations[handle];
        if (allocation->bytes)
            continue;
        if (wanted->size > driver.room)
            break;
        driver.room -= wanted->size;
        *allocation = (struct allocation){.address = wanted->va_addr, .size = wanted->size};
        allocation->fd = new_file(wanted->size, (void **)&allocation->bytes);
        if (!(wanted->flags & KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE) && wanted->size >= driver.contents_size)
            memcpy(allocation->bytes, driver.contents, driver.contents_size);
        wanted->handle = handle;
        wanted->mmap_offset = handle << PAGE_SHIFT;
        return 0;
    }
    return -ENOMEM;
}

static int release(struct allocation *allocation)
{
    munmap(allocation->bytes, allocation->size);
    allocation->bytes = NULL;
    driver.room += allocation->size;
    return close(allocation->fd);
}

static void *at_address(uint64_t address, uint64_t size)
{
    for (const struct allocation *found = driver.allocations; found < driver.allocations + ALLOCATIONS_MAX; found++)
        if (found->bytes && address >= found->address && address + size <= found->address + found->size)
            return found->bytes + (address - found->address);
    abort();
}

static uint64_t address_in(const uint32_t *words)
{
    return words[0] | (uint64_t)words[1] << 32;
}

/* Returns its length in words. */
static uint32_t run_packet(const uint32_t *packet)
{
    switch (packet[0] & 0xff) {
    case 1:
        memcpy(at_address(address_in(packet + 5), packet[1] + 1), at_address(address_in(packet + 3), packet[1] + 1),
               packet[1] + 1);
        return 7;
    case 5:
        atomic_store((_Atomic uint32_t *)at_address(address_in(packet + 1), 4), packet[3]);
        return 4;
    case 6:
        driver.events[packet[1]].set = true;
        pthread_cond_broadcast(&event_set_somewhere);
        return 2;
    case 11:
        memset(at_address(address_in(packet + 1), packet[4] + 1), (uint8_t)packet[3], packet[4] + 1);
        return 5;
    default:
        return 1;
    }
}

static void run_queues(void)
{
    for (size_t id = 0; id < QUEUES_MAX; id++) {
        const struct kfd_ioctl_create_queue_args *queue = &driver.queues[id];
        if (!queue->queue_percentage || queue->queue_type != KFD_IOC_QUEUE_TYPE_SDMA)
            continue;
        const uint32_t *ring = at_address(queue->ring_base_address, queue->ring_size);
        _Atomic uint64_t *read = at_address(queue->read_pointer_address, sizeof(*read));
        while (*read < driver.doorbells[id])
            *read += sizeof(*ring) * run_packet(ring + *read % queue->ring_size / sizeof(*ring));
    }
}

/* Waiters are the engine. The last event is the only one that is ever set. */
static int wait_for_event(struct kfd_ioctl_wait_events_args *wait)
{
    const struct kfd_event_data *events = (void *)(uintptr_t)wait->events_ptr;
    bool *set = &driver.events[events[wait->num_events - 1].event_id].set;

    for (run_queues(); !*set && wait->timeout > 0; run_queues()) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec += (until.tv_nsec + LOOK_AGAIN_NS) / 1000000000;
        until.tv_nsec = (until.tv_nsec + LOOK_AGAIN_NS) % 1000000000;
        pthread_cond_timedwait(&event_set_somewhere, &lock, &until);
    }
    wait->wait_result = *set ? KFD_IOC_WAIT_RESULT_COMPLETE : KFD_IOC_WAIT_RESULT_TIMEOUT;
    *set = false;
    return 0;
}

static int create_event(struct kfd_ioctl_create_event_args *create)
{
    for (uint32_t id = 1; id < EVENTS_MAX; id++) {
        if (driver.events[id].used)
            continue;
        driver.events[id].used = true;
        driver.events[id].set = false;
        create->event_id = create->event_slot_index = id;
        return 0;
    }
    return -ENOMEM;
}

static int create_queue(struct kfd_ioctl_create_queue_args *create)
{
    for (uint32_t id = 0; id < QUEUES_MAX; id++) {
        if (driver.queues[id].ring_size)
            continue;
        create->queue_id = id;
        create->doorbell_offset = id * sizeof(*driver.doorbells);
        driver.doorbells[id] = 0;
        driver.queues[id] = *create;
        return 0;
    }
    return -ENOMEM;
}

void mock_mistake_exports(unsigned count)
{
    pthread_mutex_lock(&lock);
    driver.mistakes = count;
    pthread_mutex_unlock(&lock);
}

static int export(struct kfd_export_call *call)
{
    struct allocation *allocation = &driver.allocations[call->handle];

    if (!allocation->exported) {
        allocation->exported = driver.mistakes ? MAILBOXES : call->handle;
        driver.mistakes -= driver.mistakes > 0;
    }
    call->dmabuf = (uint32_t)fcntl(driver.allocations[allocation->exported].fd, F_DUPFD_CLOEXEC, 0);
    return 0;
}

static ino_t inode_of(int fd)
{
    struct stat file;

    must(fstat(fd, &file) == 0);
    return file.st_ino;
}

static int find_handle(struct drm_prime_handle *prime)
{
    for (prime->handle = 1; prime->handle < ALLOCATIONS_MAX; prime->handle++)
        if (driver.allocations[prime->handle].bytes &&
            inode_of(driver.allocations[prime->handle].fd) == inode_of(prime->fd))
            return 0;
    return -EINVAL;
}

static int create_gem(union drm_amdgpu_gem_create *create)
{
    struct kfd_ioctl_alloc_memory_of_gpu_args wanted = {.size = create->in.bo_size,
                                                        .flags = KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE};
    int r = allocate(&wanted);

    driver.allocations[wanted.handle].unplaced = r == 0;
    create->out.handle = (uint32_t)wanted.handle;
    return r;
}

static int import(struct kfd_ioctl_import_dmabuf_args *call)
{
    struct drm_prime_handle prime = {.fd = (int)call->dmabuf_fd};

    if (find_handle(&prime) < 0 || !driver.allocations[prime.handle].unplaced)
        return -EINVAL;
    driver.allocations[prime.handle].unplaced = false;
    driver.allocations[prime.handle].address = call->va_addr;
    call->handle = prime.handle;
    return 0;
}

static int perform(unsigned long request, void *arguments)
{
    const struct kfd_ioctl_update_queue_args *update = arguments;
    union drm_amdgpu_gem_mmap *place = arguments;

    switch (request) {
    case AMDKFD_IOC_ALLOC_MEMORY_OF_GPU:
        return allocate(arguments);
    case AMDKFD_IOC_FREE_MEMORY_OF_GPU:
        return release(&driver.allocations[((struct kfd_ioctl_free_memory_of_gpu_args *)arguments)->handle]);
    case AMDKFD_IOC_MAP_MEMORY_TO_GPU:
    case AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU:
    case DRM_IOCTL_GEM_CLOSE:
        return 0;
    case DRM_IOCTL_PRIME_FD_TO_HANDLE:
        return find_handle(arguments);
    case DRM_IOCTL_AMDGPU_GEM_MMAP:
        place->out.addr_ptr = (uint64_t)place->in.handle << PAGE_SHIFT;
        return 0;
    case DRM_IOCTL_AMDGPU_GEM_CREATE:
        return create_gem(arguments);
    case AMDKFD_IOC_IMPORT_DMABUF:
        return import(arguments);
    case AMDKFD_IOC_AVAILABLE_MEMORY:
        ((struct kfd_ioctl_get_available_memory_args *)arguments)->available = driver.available_vram;
        return 0;
    case KFD_CALL_EXPORT:
        return export(arguments);
    case AMDKFD_IOC_CREATE_EVENT:
        return create_event(arguments);
    case AMDKFD_IOC_DESTROY_EVENT:
        driver.events[((struct kfd_ioctl_destroy_event_args *)arguments)->event_id].used = false;
        return 0;
    case AMDKFD_IOC_SET_EVENT:
        driver.events[((struct kfd_ioctl_set_event_args *)arguments)->event_id].set = true;
        return -pthread_cond_broadcast(&event_set_somewhere);
    case AMDKFD_IOC_WAIT_EVENTS:
        return wait_for_event(arguments);
    case AMDKFD_IOC_CREATE_QUEUE:
        return create_queue(arguments);
    case AMDKFD_IOC_UPDATE_QUEUE:
        driver.queues[update->queue_id].queue_percentage = update->queue_percentage;
        return 0;
    case AMDKFD_IOC_DESTROY_QUEUE:
        memset(&driver.queues[((struct kfd_ioctl_destroy_queue_args *)arguments)->queue_id], 0, sizeof(*driver.queues));
        return 0;
    default:
        return -EINVAL;
    }
}

int __wrap_ioctl(int fd, unsigned long request, ...)
{
    va_list list;

    va_start(list, request);
    void *arguments = va_arg(list, void *);
    va_end(list);
    if (fd != driver.kfd && fd != driver.render)
        return __real_ioctl(fd, request, arguments);
    pthread_mutex_lock(&lock);
    int r = perform(request, arguments);
    pthread_mutex_unlock(&lock);
    errno = -r;
    return r < 0 ? -1 : 0;
}

/* libdrm is a shared library, so the linker cannot redirect its own calls of ioctl. */
int __wrap_drmIoctl(int fd, unsigned long request, void *arguments)
{
    return __wrap_ioctl(fd, request, arguments);
}

int __wrap_drmPrimeFDToHandle(int fd, int dmabuf, uint32_t *handle)
{
    struct drm_prime_handle prime = {.fd = dmabuf};
    int r = __wrap_ioctl(fd, DRM_IOCTL_PRIME_FD_TO_HANDLE, &prime);

    *handle = prime.handle;
    return r;
}

int __wrap_drmPrimeHandleToFD(int fd, uint32_t handle, uint32_t flags, int *dmabuf)
{
    (void)fd;
    (void)flags;
    *dmabuf = fcntl(driver.allocations[handle].fd, F_DUPFD_CLOEXEC, 0);
    return *dmabuf < 0 ? -1 : 0;
}

int __wrap_drmCloseBufferHandle(int fd, uint32_t handle)
{
    return __wrap_ioctl(fd, DRM_IOCTL_GEM_CLOSE, &(struct drm_gem_close){.handle = handle});
}

void *__wrap_mmap64(void *address, size_t size, int protection, int flags, int fd, off64_t offset)
{
    if (fd >= 0 && fd == driver.render)
        return __real_mmap64(address, size, protection, flags, driver.allocations[offset >> PAGE_SHIFT].fd, 0);
    return __real_mmap64(address, size, protection, flags, fd, offset);
}

/* A file in memory cannot be watched as a dma-buf can. */
int __wrap_epoll_ctl(int epoll, int operation, int fd, struct epoll_event *event)
{
    return __real_epoll_ctl(epoll, operation, fd, event) < 0 && errno != EPERM ? -1 : 0;
}

static void add_gpu(struct kfd *kfd)
{
    static const struct topology_node node = {
        .gfx_target_version = 90402,
        .simd_count = 4,
        .properties = {"simd_per_cu 4\nmax_waves_per_simd 8\nlds_size_in_kb 64\narray_count 1\ncapability 67108864\n"}};
    struct kfd_gpu *gpu = &kfd->gpus[kfd->gpu_count++];

    *gpu = (struct kfd_gpu){.kfd = kfd,
                            .id = (uint32_t)kfd->gpu_count,
                            .gfx_target_version = node.gfx_target_version,
                            .sdma_version = sdma_version_of(node.gfx_target_version),
                            .sdma_queues = 16,
                            .vram_bytes = 4 << 20,
                            .gem_wiped = true,
                            .large_bar = kfd->gpu_count == 1,
                            .linked = kfd->gpu_count - 1,
                            .render_fd = driver.render};
    must(compute_shape_read(&gpu->shape, &node, &gpu->no_compute) == 0);
}

void mock_client_open(struct client *client, const void *contents, size_t size)
{
    struct error error;

    driver = (struct driver){.contents = contents, .contents_size = size, .available_vram = 1 << 30, .room = INT64_MAX};
    driver.kfd = new_file(KFD_DOORBELLS_SIZE, (void **)&driver.doorbells);
    driver.render = fcntl(driver.kfd, F_DUPFD_CLOEXEC, 0);
    *client = (struct client){.kfd = {.fd = driver.kfd, .minor_version = KFD_MINOR_WITH_EXPORT}};
    while (client->kfd.gpu_count < GPUS)
        add_gpu(&client->kfd);
    must(events_open(&client->kfd, &error) == 0 && watchdog_open(&client->watchdog, &error) == 0 &&
         accounting_open(&client->accounting, &client->kfd, &(struct worker_start){0}, &error) == 0);
    client->accounting.quota.host_bytes = 16 << 20;
}

static void *run_fd_filter(void *sockets)
{
    fd_filter_run(((int *)sockets)[0], ((int *)sockets)[1]);
    return NULL;
}

int mock_serve(struct client *client, int socket, struct error *error)
{
    pthread_t fd_filter;
    int ends[2];

    must(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0);
    int sockets[] = {socket, ends[1]};
    must(pthread_create(&fd_filter, NULL, run_fd_filter, sockets) == 0);
    int r = requests_serve(client, socket, ends[0], error);
    close(ends[0]);
    pthread_join(fd_filter, NULL);
    close(ends[1]);
    return r;
}

/* A real worker leaves all this to its exit. */
void mock_client_close(struct client *client)
{
    struct error error;

    while (!LIST_EMPTY(&client->queues))
        must(client_destroy_queue(client, LIST_FIRST(&client->queues)->id, &error) == 0);
    while (!LIST_EMPTY(&client->codes))
        must(client_unload_code(client, LIST_FIRST(&client->codes)->id, false, &error) == 0);
    while (!LIST_EMPTY(&client->buffers))
        must(client_free_buffer(client, LIST_FIRST(&client->buffers)->id, false, &error) == 0);
    for (size_t i = 0; i < GPUS; i++)
        memory_free(&client->await_shaders[i].image);
    /* The events' mailboxes, with the guard page that memory.c puts behind them. Anything else is a leak. */
    const struct allocation *mailboxes = &driver.allocations[MAILBOXES];
    munmap((void *)(uintptr_t)mailboxes->address, mailboxes->size + memory_round(1));
    release(&driver.allocations[MAILBOXES]);
    for (size_t handle = 0; handle < ALLOCATIONS_MAX; handle++)
        must(!driver.allocations[handle].bytes);
    for (size_t i = 0; i < GPUS; i++)
        if (client->kfd.gpus[i].doorbells)
            munmap((void *)client->kfd.gpus[i].doorbells, KFD_DOORBELLS_SIZE);
    munmap((void *)driver.doorbells, KFD_DOORBELLS_SIZE);
    fclose(client->accounting.watched);
    close(client->accounting.watch_fd);
    close(client->watchdog.wake_fd);
    scope_close(&driver.kfd);
    scope_close(&driver.render);
}

void mock_set_room(uint64_t bytes)
{
    pthread_mutex_lock(&lock);
    driver.room = bytes;
    pthread_mutex_unlock(&lock);
}

void mock_set_available_vram(uint64_t bytes)
{
    pthread_mutex_lock(&lock);
    driver.available_vram = bytes;
    pthread_mutex_unlock(&lock);
}
