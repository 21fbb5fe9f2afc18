#include "client/lib/broker/buffer_staging.h"

#include "client/lib/broker/queue_wait.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    PIECE = 512 << 10, /* of which there are two, so that the CPU copies one while the GPU copies the other */
    STAGING_SIZE = 2 * PIECE,
    RING_SIZE = 64 << 10,
};

struct transfer {
    enum {
        READ,
        WRITE,
        LOAD,
        ZERO
    } kind;
    struct gpuvalet_buffer *buffer;
    uint64_t offset;
    uint64_t size;
    char *to;         /* for READ */
    const char *from; /* for WRITE */
    int fd;           /* for LOAD, like the next */
    uint64_t file_offset;
};

/* The staging buffer and queue belong to the lease, and are freed with it. */
static int prepare(struct staging *staging, const struct transfer *transfer, char **bytes)
{
    const struct gpuvalet_buffer *vram = transfer->buffer;
    int r = 0;

    if (transfer->kind != ZERO && !staging->buffer)
        r = buffer_new_own(vram->lease, 0, GPUVALET_GTT, STAGING_SIZE, false, &staging->buffer);
    if (transfer->kind != ZERO && r == 0)
        r = buffer_bytes(staging->buffer, bytes);
    if (r == 0 && !(staging->queue && staging->queue->gpu == vram->gpu)) {
        gpuvalet_queue_free(staging->queue);
        r = gpuvalet_queue_new(vram->lease, vram->gpu, GPUVALET_SDMA, RING_SIZE, &staging->queue);
    }
    return r < 0 ? client_fail(r, "cannot stage a transfer of VRAM: %s", client_error()) : 0;
}

/* No signal ends it, since the GPU would go on using the staging buffer. */
static int await(const struct staging *staging, uint64_t ticket)
{
    LEASE_WAITER(waiter, false);

    return queue_await(staging->queue, &waiter, ticket, DEADLINE_NEVER);
}

static size_t piece_at(const struct transfer *transfer, uint64_t at)
{
    return MIN(transfer->size - at, PIECE);
}

static int read_file(const struct transfer *transfer, uint64_t at, char *to, uint64_t size)
{
    for (uint64_t done = 0; done < size;) {
        uint64_t position = transfer->file_offset + at + done;
        ssize_t got = TEMP_FAILURE_RETRY(pread(transfer->fd, to + done, MIN(size - done, INT32_MAX), (off_t)position));

        /* -EFAULT would read as a fault of the GPU. */
        if (got < 0 && errno == EFAULT)
            return client_fail(-EINVAL, "descriptor %d cannot read into GPU memory; open the file without O_DIRECT",
                               transfer->fd);
        if (got < 0)
            return client_fail(-errno, "cannot read descriptor %d at offset %" PRIu64 ": %m", transfer->fd, position);
        if (got == 0)
            return client_fail(-ENODATA,
                               "the file has no byte at offset %" PRIu64 ", and the load goes on to offset %" PRIu64,
                               position, transfer->file_offset + transfer->size);
        done += (uint64_t)got;
    }
    return 0;
}

/* Gets the bytes of a WRITE or a LOAD from `at` on. */
static int supply(const struct transfer *transfer, uint64_t at, char *to, uint64_t size)
{
    if (transfer->kind == LOAD)
        return read_file(transfer, at, to, size);
    memmove(to, transfer->from + at, size);
    return 0;
}

static int write_staged(const struct staging *staging, char *bytes, const struct transfer *transfer)
{
    uint64_t ticket = 0;
    int r = 0;

    for (uint64_t at = 0; r == 0 && at < transfer->size; at += PIECE) {
        uint64_t previous = ticket;

        r = supply(transfer, at, bytes + at % STAGING_SIZE, piece_at(transfer, at));
        if (r == 0)
            r = gpuvalet_queue_copy(staging->queue, transfer->buffer, transfer->offset + at, staging->buffer,
                                    at % STAGING_SIZE, piece_at(transfer, at), &ticket);
        if (r == 0)
            r = await(staging, previous);
    }
    /* After a failure too, or the next transfer would overwrite a piece that is being copied. */
    int finished = await(staging, ticket);
    return finished < 0 ? finished : r;
}

static int zero_staged(const struct staging *staging, const struct transfer *transfer)
{
    struct gpuvalet_buffer *block = transfer->buffer->block;
    uint64_t ticket = 0;
    int r = gpuvalet_queue_fill(staging->queue, block, transfer->buffer->address - block->address, 0,
                                roundup(transfer->size, sizeof(uint32_t)), &ticket);

    return r < 0 ? r : await(staging, ticket);
}

static int fetch(const struct staging *staging, const struct transfer *transfer, uint64_t at, uint64_t *ticket)
{
    return at >= transfer->size
               ? 0
               : gpuvalet_queue_copy(staging->queue, staging->buffer, at % STAGING_SIZE, transfer->buffer,
                                     transfer->offset + at, piece_at(transfer, at), ticket);
}

static int read_staged(const struct staging *staging, const char *bytes, const struct transfer *transfer)
{
    uint64_t ticket = 0;
    int r = fetch(staging, transfer, 0, &ticket);

    for (uint64_t at = 0; r == 0 && at < transfer->size; at += PIECE) {
        uint64_t current = ticket;

        r = fetch(staging, transfer, at + PIECE, &ticket);
        if (r == 0)
            r = await(staging, current);
        if (r == 0)
            memcpy(transfer->to + at, bytes + at % STAGING_SIZE, piece_at(transfer, at));
    }
    return r;
}

static int stage(const struct transfer *transfer)
{
    struct staging *staging = &transfer->buffer->lease->broker.staging;
    char *bytes = NULL;
    int cancel_state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&staging->lock);
    int r = prepare(staging, transfer, &bytes);
    if (r == 0 && transfer->kind == ZERO)
        r = zero_staged(staging, transfer);
    else if (r == 0 && bytes)
        r = transfer->kind == READ ? read_staged(staging, bytes, transfer) : write_staged(staging, bytes, transfer);
    pthread_mutex_unlock(&staging->lock);
    pthread_setcancelstate(cancel_state, NULL);
    return r;
}

static int run(const struct transfer *transfer)
{
    struct gpuvalet_buffer *buffer = transfer->buffer;
    char *bytes;
    int r = lease_check(buffer->lease);

    if (r < 0)
        return r;
    if (transfer->offset > buffer->size || transfer->size > buffer->size - transfer->offset)
        return client_fail(-EINVAL, "%" PRIu64 " bytes at offset %" PRIu64 " do not fit a buffer of %" PRIu64 " bytes",
                           transfer->size, transfer->offset, buffer->size);
    if (transfer->size == 0)
        return 0;
    if ((transfer->kind == READ && !transfer->to) || (transfer->kind == WRITE && !transfer->from))
        return client_fail(-EINVAL, "a read or write of %" PRIu64 " bytes needs a pointer that is not NULL",
                           transfer->size);
    if (buffer->memory == GPUVALET_VRAM)
        return stage(transfer);
    r = buffer_bytes(buffer, &bytes);
    if (r < 0)
        return r;
    if (transfer->kind == READ)
        memmove(transfer->to, bytes + transfer->offset, transfer->size);
    else if (transfer->kind == ZERO)
        memset(bytes, 0, transfer->size);
    else
        r = supply(transfer, 0, bytes + transfer->offset, transfer->size);
    return r;
}

int buffer_zero(struct gpuvalet_buffer *buffer)
{
    return run(&(struct transfer){.kind = ZERO, .buffer = buffer, .size = buffer->size});
}

int gpuvalet_buffer_read(struct gpuvalet_buffer *buffer, uint64_t offset, void *bytes, size_t size)
{
    return run(&(struct transfer){.kind = READ, .buffer = buffer, .offset = offset, .size = size, .to = bytes});
}

int gpuvalet_buffer_write(struct gpuvalet_buffer *buffer, uint64_t offset, const void *bytes, size_t size)
{
    return run(&(struct transfer){.kind = WRITE, .buffer = buffer, .offset = offset, .size = size, .from = bytes});
}

int gpuvalet_buffer_load(struct gpuvalet_buffer *buffer, uint64_t offset, int fd, uint64_t file_offset, uint64_t size)
{
    return run(&(struct transfer){
        .kind = LOAD, .buffer = buffer, .offset = offset, .size = size, .fd = fd, .file_offset = file_offset});
}
