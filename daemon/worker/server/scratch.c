#include "daemon/worker/server/scratch.h"

#include "daemon/worker/server/buffers.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/param.h>

enum {
    PART_OF_FREE_VRAM = 8 /* with slots for every wave, a large stack would leave no room for buffers */
};

static void drop(struct client *client, struct client_scratch *scratch)
{
    accounting_note_free(&client->accounting, scratch->memory.size);
    memory_free(&scratch->memory);
    *scratch = (struct client_scratch){0};
}

static int allocate(struct client *client, struct kfd_gpu *gpu, uint32_t wave_size, struct client_scratch *scratch,
                    struct error *error)
{
    uint64_t budget = client_free_vram(client, gpu) / PART_OF_FREE_VRAM;

    scratch->layout = scratch_plan(&gpu->shape, wave_size, budget);
    int r = accounting_reserve(&client->accounting, gpu, MEMORY_VRAM, scratch->layout.size, 1, error);
    if (r == 0)
        r = client_allocate_vram(client, &scratch->memory, gpu, scratch->layout.size, error);
    return r < 0 ? r : accounting_count(&client->accounting, &scratch->memory, error);
}

int client_reserve_scratch(struct client *client, const Worker__ReserveScratch *request, struct error *error)
{
    struct client_queue *queue = client_find_queue(client, request->queue, error);
    struct client_scratch scratch = {0};
    struct kfd_gpu *gpu;

    if (!queue)
        return -ENOENT;
    if (!queue->queue.aql.pointers)
        return error_set(error, -EINVAL, "only an AQL queue has scratch memory");
    if (request->wave_size > SCRATCH_WAVE_MAX)
        return error_set(error, -EINVAL, "a wave can have %d bytes of scratch memory, not %" PRIu64, SCRATCH_WAVE_MAX,
                         request->wave_size);
    if (request->wave_size <= MAX(queue->scratch.layout.wave_size, queue->next_scratch.layout.wave_size))
        return 0;
    int r = client_gpu(client, (uint32_t)(queue->queue.gpu - client->kfd.gpus), &gpu, error);
    if (r == 0)
        r = allocate(client, gpu, (uint32_t)request->wave_size, &scratch, error);
    if (r < 0) {
        drop(client, &scratch);
        return r;
    }
    drop(client, &queue->next_scratch);
    queue->next_scratch = scratch;
    return 0;
}

int client_supply_scratch(struct client *client, struct client_queue *queue, struct error *error)
{
    struct aql_pointers *pointers = queue->queue.aql.pointers;
    int64_t code = pointers ? atomic_load(&pointers->inactive.value) : 0;

    if (code == 0)
        return 0;
    if (!scratch_is_wanted(code))
        return error_set(error, -ENOEXEC, "the GPU stopped the queue near packet %" PRIu64 " with code %#" PRIx64,
                         atomic_load(&pointers->read), (uint64_t)code);
    if (queue->next_scratch.layout.size == 0)
        return error_set(error, -ENOEXEC,
                         "packet %" PRIu64 " needs more scratch memory than the queue has; call "
                         "gpuvalet_queue_reserve_scratch() before writing such a packet",
                         atomic_load(&pointers->read));
    struct client_scratch old = queue->scratch;
    queue->scratch = queue->next_scratch;
    queue->next_scratch = (struct client_scratch){0};
    scratch_install(pointers, &queue->queue.gpu->shape, &queue->scratch.layout, queue->scratch.memory.address);
    drop(client, &old);
    accounting_publish(&client->accounting);
    return 0;
}

void client_free_scratch(struct client *client, struct client_queue *queue)
{
    drop(client, &queue->scratch);
    drop(client, &queue->next_scratch);
}
