#include "client/lib/lease/resources.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    CHUNK_MAX = 1 << 20
};

/* Pages from which handles are cut. */
struct handle_chunk {
    struct handle_chunk *older;
    char *bytes;
    size_t size, used;
};

/* Taken before any lease's lock. It guards the list, and each lease's `frees_under_way` and `abandoning`. */
static pthread_mutex_t leases_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t free_over = PTHREAD_COND_INITIALIZER;
static LIST_HEAD(, gpuvalet_lease) leases;

static void before_fork(void)
{
    struct gpuvalet_lease *lease;

    pthread_mutex_lock(&leases_lock);
    LIST_FOREACH(lease, &leases, entry) {
        pthread_mutex_lock(&lease->broker.lock);
        pthread_mutex_lock(&lease->lock);
    }
}

static void after_fork(void)
{
    struct gpuvalet_lease *lease;

    LIST_FOREACH(lease, &leases, entry) {
        pthread_mutex_unlock(&lease->lock);
        pthread_mutex_unlock(&lease->broker.lock);
    }
    pthread_mutex_unlock(&leases_lock);
}

static void after_fork_in_child(void)
{
    struct gpuvalet_lease *lease;

    pthread_cond_init(&free_over, NULL);
    LIST_FOREACH(lease, &leases, entry) {
        lease->inherited = true;
        lease->broker.frees_under_way = 0;
    }
    after_fork();
}

static void watch_forks(void)
{
    (void)pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

void resources_open(struct gpuvalet_lease *lease)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&leases_lock);
    LIST_INSERT_HEAD(&leases, lease, entry);
    pthread_mutex_unlock(&leases_lock);
}

void resources_close(struct gpuvalet_lease *lease)
{
    resources_abandon(lease);
    pthread_mutex_lock(&leases_lock);
    LIST_REMOVE(lease, entry);
    pthread_mutex_unlock(&leases_lock);
}

/* Where the program may still have a handle, the memory is given back but the addresses stay. */
static void drop_chunks(struct handles *handles, bool in_use)
{
    for (struct handle_chunk *chunk = handles->newest, *older; chunk; chunk = older) {
        older = chunk->older;
        if (in_use)
            (void)madvise(chunk->bytes, chunk->size, MADV_DONTNEED);
        else
            munmap(chunk->bytes, chunk->size);
        free(chunk);
    }
    *handles = (struct handles){0};
}

void resources_abandon(struct gpuvalet_lease *lease)
{
    struct lease_broker *broker = &lease->broker;
    int cancel_state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&leases_lock);
    broker->abandoning = true;
    while (broker->frees_under_way > 0)
        pthread_cond_wait(&free_over, &leases_lock);
    bool in_use = broker->handles.count > 0;
    while (!LIST_EMPTY(&broker->resources)) {
        struct lease_resource *resource = LIST_FIRST(&broker->resources);

        LIST_REMOVE(resource, entry);
        resource->abandon(resource->object);
    }
    drop_chunks(&broker->handles, in_use);
    broker->staging.buffer = NULL;
    broker->staging.queue = NULL;
    broker->abandoning = false;
    pthread_mutex_unlock(&leases_lock);
    pthread_setcancelstate(cancel_state, NULL);
}

int lease_check(const struct gpuvalet_lease *lease)
{
    if (!lease)
        return client_fail(-EBADF, "the buffer, queue or code has been freed, as it is when its lease is freed or "
                                   "restarted; make a new one");
    if (lease->inherited)
        return client_fail(-ECHILD, "lease %" PRIu64 " belongs to the process that took it; a child takes its own",
                           lease->key.id);
    return 0;
}

/* Each free handle begins with the address of the next. */
static void **free_list(struct handles *handles, size_t size)
{
    size_t i = 0;

    while (i + 1 < HANDLE_SIZES && handles->freed[i].size != size && handles->freed[i].size != 0)
        i++;
    assert(handles->freed[i].size == size || handles->freed[i].size == 0);
    handles->freed[i].size = size;
    return &handles->freed[i].first;
}

static void *cut(struct handles *handles, size_t size)
{
    struct handle_chunk *chunk = handles->newest;

    if (!chunk || chunk->size - chunk->used < size) {
        size_t chunk_size = roundup(MAX(size, chunk ? MIN(2 * chunk->size, CHUNK_MAX) : 0), (size_t)getpagesize());
        void *bytes = mmap(NULL, chunk_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        if (bytes == MAP_FAILED)
            return NULL;
        if (!(chunk = malloc(sizeof(*chunk)))) {
            munmap(bytes, chunk_size);
            return NULL;
        }
        *chunk = (struct handle_chunk){.older = handles->newest, .bytes = bytes, .size = chunk_size};
        handles->newest = chunk;
    }
    chunk->used += size;
    return chunk->bytes + chunk->used - size;
}

void *lease_new_handle(struct gpuvalet_lease *lease, size_t size)
{
    struct handles *handles = &lease->broker.handles;

    pthread_mutex_lock(&lease->broker.lock);
    void **first = free_list(handles, size);
    void **handle = *first;
    if (handle) {
        *first = *handle;
        *handle = NULL;
    } else {
        handle = cut(handles, roundup(size, _Alignof(max_align_t)));
    }
    handles->count += handle != NULL;
    pthread_mutex_unlock(&lease->broker.lock);
    return handle;
}

void lease_free_handle(struct gpuvalet_lease *lease, void *handle, size_t size)
{
    pthread_mutex_lock(&lease->broker.lock);
    void **first = free_list(&lease->broker.handles, size);
    memset(handle, 0, size);
    *(void **)handle = *first;
    *first = handle;
    lease->broker.handles.count--;
    pthread_mutex_unlock(&lease->broker.lock);
}

void lease_add_resource(struct gpuvalet_lease *lease, struct lease_resource *resource, void *object,
                        void (*abandon)(void *object))
{
    *resource = (struct lease_resource){.object = object, .abandon = abandon};
    pthread_mutex_lock(&lease->broker.lock);
    LIST_INSERT_HEAD(&lease->broker.resources, resource, entry);
    pthread_mutex_unlock(&lease->broker.lock);
}

void lease_remove_resource(struct gpuvalet_lease *lease, struct lease_resource *resource)
{
    pthread_mutex_lock(&lease->broker.lock);
    LIST_REMOVE(resource, entry);
    pthread_mutex_unlock(&lease->broker.lock);
}

/* A thread cancelled during a free would keep the lease from ever being freed. Frees can nest. */
static _Thread_local int free_depth, cancel_state_before_free;

struct gpuvalet_lease *lease_begin_free(struct gpuvalet_lease *const *owner)
{
    pthread_mutex_lock(&leases_lock);
    struct gpuvalet_lease *lease = *owner && !(*owner)->broker.abandoning ? *owner : NULL;
    if (lease)
        lease->broker.frees_under_way++;
    pthread_mutex_unlock(&leases_lock);
    if (lease && free_depth++ == 0)
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_before_free);
    return lease;
}

void lease_end_free(struct gpuvalet_lease *lease)
{
    pthread_mutex_lock(&leases_lock);
    if (--lease->broker.frees_under_way == 0 && lease->broker.abandoning)
        pthread_cond_broadcast(&free_over);
    pthread_mutex_unlock(&leases_lock);
    if (--free_depth == 0)
        pthread_setcancelstate(cancel_state_before_free, NULL);
}
