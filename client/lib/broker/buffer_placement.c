/* Decides whether a buffer has memory of its own or lies in a pool's block.
 *
 * Only memory of its own can be exported, and the driver cannot move a part of a block to it and keep the address. So
 * small buffers too get their own until there are more than could each have a descriptor. A pooled one moves out when
 * its descriptor is asked for, unless the program knows its address by then. */
#include "client/lib/broker/buffer_staging.h"
#include "client/lib/broker/pool.h"
#include "client/lib/broker/queue_wait.h"
#include "client/lib/broker/retire.h"
#include "common/base/scope.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/param.h>

enum {
    SMALL_MAX = 256 << 10,
    OWN_MAX = 3072, /* of the 4096 that a worker allows; the rest is for blocks, large buffers and queues */
};

/* Host memory cannot do without its descriptor, since the worker keeps none. */
static bool gets_own_memory(const struct gpuvalet_lease *lease, enum gpuvalet_memory memory)
{
    return atomic_load(&lease->broker.own_buffers) < MIN(buffer_descriptor_limit(), OWN_MAX) &&
           (memory != GPUVALET_HOST || buffer_descriptors_are_plentiful());
}

static void free_buffer(struct gpuvalet_buffer *buffer)
{
    struct gpuvalet_lease *lease = buffer->lease;
    struct pool_range *range = buffer->range;

    if (!range) {
        buffer_free_own(buffer);
        return;
    }
    lease_remove_resource(lease, &buffer->resource);
    buffer_abandon(buffer);
    pool_give_back(lease, range);
}

/* The worker is not asked, so this makes its checks. */
static int new_pooled(struct gpuvalet_lease *lease, size_t gpu, enum gpuvalet_memory memory, uint64_t size,
                      struct gpuvalet_buffer **buffer)
{
    bool used = false;
    int r = lease_worker_socket(lease);

    if (r < 0 || (r = queue_check_all(lease)) < 0)
        return r;
    struct gpuvalet_buffer *made = buffer_new_handle(lease, gpu, memory, size);
    if (!made)
        return client_fail_memory();
    r = pool_place(made, &used);
    if (r < 0) {
        buffer_abandon(made);
        return r;
    }
    lease_add_resource(lease, &made->resource, made, buffer_abandon);
    r = used ? buffer_zero(made) : 0;
    if (r < 0)
        free_buffer(made);
    else
        *buffer = made;
    return r;
}

static bool is_shortage(int r)
{
    return r == -EDQUOT || r == -ENOMEM || r == -EMFILE;
}

int gpuvalet_buffer_new(struct gpuvalet_lease *lease, size_t gpu, enum gpuvalet_memory memory, uint64_t size,
                        struct gpuvalet_buffer **buffer)
{
    int r = lease_check(lease);

    *buffer = NULL;
    if (r < 0)
        return r;
    if (memory != GPUVALET_VRAM && memory != GPUVALET_GTT && memory != GPUVALET_HOST)
        return client_fail(-EINVAL, "%d is no kind of memory; use GPUVALET_VRAM, GPUVALET_GTT or GPUVALET_HOST",
                           (int)memory);
    if (memory == GPUVALET_HOST)
        gpu = 0;
    if (size == 0 || size > SMALL_MAX)
        return buffer_new_own(lease, gpu, memory, size, false, buffer);
    if (gets_own_memory(lease, memory) && !is_shortage(r = buffer_new_own(lease, gpu, memory, size, true, buffer)))
        return r;
    r = new_pooled(lease, gpu, memory, size, buffer);
    /* A page may fit where a block does not, and a refusal then names the program's own size. */
    return is_shortage(r) ? buffer_new_own(lease, gpu, memory, size, true, buffer) : r;
}

/* No kernel can be using a buffer whose address the program does not know. */
static int copy_for_move(struct gpuvalet_buffer *to, struct gpuvalet_buffer *from)
{
    AUTO_FREE void *bytes = malloc(from->size);
    int r = bytes ? retire_await_copies(from->lease) : client_fail_memory();

    if (r == 0)
        r = gpuvalet_buffer_read(from, 0, bytes, from->size);
    if (r == 0)
        r = gpuvalet_buffer_write(to, 0, bytes, from->size);
    for (size_t gpu = 0; r == 0 && gpu < 64; gpu++)
        if (atomic_load(&from->shared_with) >> gpu & 1)
            r = gpuvalet_buffer_share(to, gpu);
    return r;
}

static int move_out(struct gpuvalet_buffer *buffer)
{
    struct pool_range *range = buffer->range;
    struct gpuvalet_buffer *own = NULL;

    if (atomic_load(&buffer->address_known))
        return client_fail(-EBUSY,
                           "this buffer of %" PRIu64 " bytes shares a block with others, and cannot move now that its "
                           "address is known; call gpuvalet_buffer_fd() before gpuvalet_buffer_address() and "
                           "gpuvalet_buffer_map()",
                           buffer->size);
    int r = buffer_new_own(buffer->lease, buffer->gpu, buffer->memory, buffer->size, true, &own);
    if (!own)
        return r;
    r = copy_for_move(own, buffer);
    if (r < 0) {
        buffer_free_own(own);
        return r;
    }
    buffer_take_memory(buffer, own);
    pool_give_back(buffer->lease, range);
    return 0;
}

int gpuvalet_buffer_fd(const struct gpuvalet_buffer *buffer)
{
    struct gpuvalet_lease *lease = buffer->lease;
    int cancel_state;
    int r = lease_check(lease);

    if (r < 0)
        return r == -ECHILD && buffer->dmabuf >= 0 ? buffer->dmabuf : r;
    if (buffer->is_global)
        return client_fail(-ENOTSUP, "a global variable has no descriptor");
    buffer_expose(buffer);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&lease->broker.move_lock);
    r = buffer->range ? move_out((struct gpuvalet_buffer *)buffer) : 0;
    if (r == 0)
        r = buffer_fetch_descriptor((struct gpuvalet_buffer *)buffer);
    pthread_mutex_unlock(&lease->broker.move_lock);
    pthread_setcancelstate(cancel_state, NULL);
    return r < 0 ? r : buffer->dmabuf;
}

void gpuvalet_buffer_free(struct gpuvalet_buffer *buffer)
{
    struct gpuvalet_lease *lease = buffer ? lease_begin_free(&buffer->lease) : NULL;

    if (!lease)
        return;
    if (!buffer->is_global)
        free_buffer(buffer);
    lease_end_free(lease);
}
