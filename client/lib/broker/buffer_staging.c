/* Reading and writing any buffer. VRAM goes through GTT even behind a large BAR, where the CPU's reads are slow and its
 * writes pass through a cache that nothing flushes. */
#include "client/lib/broker/buffer.h"
#include "client/lib/broker/queue.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

enum {
    PIECE = 512 << 10, /* of which there are two, so that the CPU copies one while the GPU copies the other */
    STAGING_SIZE = 2 * PIECE,
    RING_SIZE = 64 << 10,
};

struct transfer {
    struct gpuvalet_buffer *buffer;
    uint64_t offset;
    size_t size;
    char *to;         /* for a read */
    const char *from; /* for a write */
};

/* The staging buffer and queue belong to the lease, and are freed with it. */
static int prepare(struct staging *staging, struct gpuvalet_buffer *vram, char **bytes)
{
    int r = staging->buffer ? 0 : gpuvalet_buffer_new(vram->lease, 0, GPUVALET_GTT, STAGING_SIZE, &staging->buffer);

    if (r == 0)
        r = gpuvalet_buffer_map(staging->buffer, (void **)bytes);
    if (r == 0 && !(staging->queue && staging->queue->gpu == vram->gpu)) {
        gpuvalet_queue_free(staging->queue);
        r = gpuvalet_queue_new(vram->lease, vram->gpu, GPUVALET_SDMA, RING_SIZE, &staging->queue);
    }
    return r < 0 ? client_fail(r, "cannot stage a transfer of VRAM: %s", client_error()) : 0;
}

static size_t piece_at(const struct transfer *transfer, size_t at)
{
    return transfer->size - at < PIECE ? transfer->size - at : PIECE;
}

static int write_staged(const struct staging *staging, char *bytes, const struct transfer *transfer)
{
    uint64_t ticket = 0;

    for (size_t at = 0; at < transfer->size; at += PIECE) {
        uint64_t previous = ticket;

        memcpy(bytes + at % STAGING_SIZE, transfer->from + at, piece_at(transfer, at));
        int r = gpuvalet_queue_copy(staging->queue, transfer->buffer, transfer->offset + at, staging->buffer,
                                    at % STAGING_SIZE, piece_at(transfer, at), &ticket);
        if (r == 0)
            r = gpuvalet_queue_wait(staging->queue, previous, -1);
        if (r < 0)
            return r;
    }
    return gpuvalet_queue_wait(staging->queue, ticket, -1);
}

static int fetch(const struct staging *staging, const struct transfer *transfer, size_t at, uint64_t *ticket)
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

    for (size_t at = 0; r == 0 && at < transfer->size; at += PIECE) {
        uint64_t current = ticket;

        r = fetch(staging, transfer, at + PIECE, &ticket);
        if (r == 0)
            r = gpuvalet_queue_wait(staging->queue, current, -1);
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
    int r = prepare(staging, transfer->buffer, &bytes);
    if (r == 0 && bytes)
        r = transfer->to ? read_staged(staging, bytes, transfer) : write_staged(staging, bytes, transfer);
    pthread_mutex_unlock(&staging->lock);
    pthread_setcancelstate(cancel_state, NULL);
    return r;
}

static int run(const struct transfer *transfer)
{
    struct gpuvalet_buffer *buffer = transfer->buffer;
    char *bytes;

    if (transfer->offset > buffer->size || transfer->size > buffer->size - transfer->offset)
        return client_fail(-EINVAL, "%zu bytes at offset %" PRIu64 " do not fit a buffer of %" PRIu64 " bytes",
                           transfer->size, transfer->offset, buffer->size);
    if (transfer->size == 0)
        return 0;
    if (!transfer->to && !transfer->from)
        return client_fail(-EINVAL, "a read or write of %zu bytes needs a pointer that is not NULL", transfer->size);
    if (buffer->memory == GPUVALET_VRAM)
        return stage(transfer);
    int r = gpuvalet_buffer_map(buffer, (void **)&bytes);
    if (r == 0 && transfer->to)
        memmove(transfer->to, bytes + transfer->offset, transfer->size);
    else if (r == 0)
        memmove(bytes + transfer->offset, transfer->from, transfer->size);
    return r;
}

int gpuvalet_buffer_read(struct gpuvalet_buffer *buffer, uint64_t offset, void *bytes, size_t size)
{
    return run(&(struct transfer){.buffer = buffer, .offset = offset, .size = size, .to = bytes});
}

int gpuvalet_buffer_write(struct gpuvalet_buffer *buffer, uint64_t offset, const void *bytes, size_t size)
{
    return run(&(struct transfer){.buffer = buffer, .offset = offset, .size = size, .from = bytes});
}
