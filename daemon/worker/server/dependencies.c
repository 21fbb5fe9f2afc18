#include "daemon/worker/server/dependencies.h"

#include "daemon/worker/code/builtin.h"
#include "daemon/worker/code/kernel.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

enum {
    CHECK_EVERY_MS = 20 /* while a queue has work and depends on one that has ended */
};

struct client_dependency {
    LIST_ENTRY(client_dependency) link;
    const struct client_queue *waiter;
    const struct client_queue *other; /* NULL once it is destroyed */
    uint64_t other_id;
    const struct aql_pointers *aql; /* the other's, like the next; one is NULL */
    const struct sdma_pointers *sdma;
    /* Once the other is destroyed: */
    struct memory page; /* its pointers, held by one of its dependencies */
    uint64_t last_use;  /* the end of the waiter's work at that time */
};

/* The shader stays for the rest of the lease. It is in GTT, so that loading it pauses no queue. */
static int load_shader(struct client *client, struct kfd_gpu *gpu, struct client_shader *shader, struct error *error)
{
    struct code_object code = {0};
    int r = shader_open(&code, "await", &gpu->shape, error);

    if (r == 0)
        r = accounting_reserve(&client->accounting, gpu, MEMORY_CONTROL, code.image_size, 1, error);
    if (r == 0)
        r = memory_allocate(&shader->image, gpu, MEMORY_CONTROL, code.image_size, error);
    if (r == 0)
        r = code_object_place(&code, shader->image.bytes, shader->image.address, error);
    if (r == 0)
        r = code_object_kernel(&code, shader->image.address, "await", &shader->kernel, error);
    if (r == 0)
        r = accounting_count(&client->accounting, &shader->image, error);
    if (r < 0)
        memory_free(&shader->image);
    code_object_close(&code);
    return r;
}

static int add(struct client *client, const struct client_queue *waiter, const struct client_queue *other,
               struct error *error)
{
    struct client_dependency *dependency;

    LIST_FOREACH(dependency, &client->dependencies, link)
        if (dependency->waiter == waiter && dependency->other == other)
            return 0;
    dependency = malloc(sizeof(*dependency));
    if (!dependency)
        return error_set(error, -ENOMEM, "the worker is out of memory");
    *dependency = (struct client_dependency){.waiter = waiter,
                                             .other = other,
                                             .other_id = other->id,
                                             .aql = other->queue.aql.pointers,
                                             .sdma = other->queue.ring.pointers};
    LIST_INSERT_HEAD(&client->dependencies, dependency, link);
    return 0;
}

int client_add_dependency(struct client *client, const Worker__Depend *request, struct aql_kernel **kernel,
                          struct error *error)
{
    const struct client_queue *waiter = client_find_queue(client, request->queue, error);
    struct client_queue *other = client_find_queue(client, request->other, error);
    struct kfd_gpu *gpu;

    *kernel = NULL;
    if (!waiter || !other)
        return -ENOENT;
    if (waiter == other)
        return error_set(error, -EINVAL, "a queue cannot depend on itself");
    uint32_t index = (uint32_t)(waiter->queue.gpu - client->kfd.gpus);
    struct client_shader *shader = &client->await_shaders[index];
    int r = client_gpu(client, index, &gpu, error);
    if (r == 0 && waiter->queue.aql.pointers && shader->image.size == 0)
        r = load_shader(client, gpu, shader, error);
    if (r < 0)
        return r;
    r = memory_map_on(&other->queue.pointers_memory, UINT64_C(1) << index);
    if (r < 0)
        return error_set(error, r, "cannot map the other queue's counter on the lease's GPU %u: %m", index);
    if (waiter->queue.aql.pointers)
        *kernel = &shader->kernel;
    return add(client, waiter, other, error);
}

static void drop(struct client *client, struct client_dependency *dependency)
{
    struct client_dependency *heir;

    LIST_REMOVE(dependency, link);
    LIST_FOREACH(heir, &client->dependencies, link)
        if (heir->other_id == dependency->other_id)
            break;
    if (heir && dependency->page.size > 0) {
        heir->page = dependency->page;
    } else {
        accounting_note_free(&client->accounting, dependency->page.size);
        memory_free(&dependency->page);
    }
    free(dependency);
}

/* An AQL queue's read pointer passes a kernel that still runs, so there the tickets count. */
static uint64_t end_of_work(const struct queue *queue)
{
    return queue->aql.pointers ? queue->aql.pointers->submitted : queue->ring.pointers->write;
}

static bool has_reached(const struct queue *queue, uint64_t end)
{
    return (queue->aql.pointers ? aql_completed(&queue->aql) : queue->ring.pointers->read) >= end;
}

/* Each wait has a ticket of its own, so the note's two words are of one wait if no ticket has completed meanwhile. */
static bool is_waiting(const struct client_dependency *dependency, uint32_t *ticket)
{
    const struct queue *queue = &dependency->waiter->queue;
    const struct dependency_note *note = queue->aql.pointers ? &queue->aql.pointers->note : &queue->ring.pointers->note;
    uint64_t completed = queue_take_sample(queue).completed;

    if (atomic_load(&note->queue) != (uint32_t)dependency->other_id)
        return false;
    *ticket = atomic_load(&note->ticket);
    uint32_t reached = dependency->aql ? -(uint32_t)dependency->aql->signal.value : dependency->sdma->fence;
    return (int32_t)(reached - *ticket) < 0 && queue_take_sample(queue).completed == completed;
}

static int check(struct client *client, const struct client_dependency *dependency, int *timeout_ms,
                 struct error *error)
{
    const struct queue *queue = &dependency->waiter->queue;
    bool ended = !dependency->other || dependency->other->halted;
    uint32_t ticket;
    bool waiting = is_waiting(dependency, &ticket);

    if (!ended)
        return waiting;
    /* After a fault or a reset every queue is told the true cause. */
    if (waiting && events_check(&client->kfd, error) == 0)
        return error_set(error, -EPIPE, "the queue waits for ticket %" PRIu32 " of a queue that %s before reaching it",
                         ticket, dependency->other ? "failed" : "was freed");
    if (!has_reached(queue, end_of_work(queue)) && (*timeout_ms < 0 || *timeout_ms > CHECK_EVERY_MS))
        *timeout_ms = CHECK_EVERY_MS;
    return 0;
}

int client_check_dependencies(struct client *client, const struct client_queue *queue, int *timeout_ms,
                              struct error *error)
{
    int waiting = 0;

    /* All are checked: the wait after the present one may be for a queue that has ended, and needs the timeout. */
    for (struct client_dependency *each = LIST_FIRST(&client->dependencies), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        if (each->waiter != queue)
            continue;
        if (!each->other && has_reached(&queue->queue, each->last_use)) {
            drop(client, each);
            continue;
        }
        int r = check(client, each, timeout_ms, error);
        if (r < 0)
            return r;
        waiting |= r;
    }
    return waiting;
}

void client_keep_counter(struct client *client, struct client_queue *queue)
{
    struct client_dependency *dependency;

    LIST_FOREACH(dependency, &client->dependencies, link) {
        if (dependency->other != queue)
            continue;
        dependency->other = NULL;
        dependency->last_use = end_of_work(&dependency->waiter->queue);
        dependency->page = queue->queue.pointers_memory;
        queue->queue.pointers_memory = (struct memory){0};
    }
}

void client_drop_dependencies(struct client *client, const struct client_queue *queue)
{
    for (struct client_dependency *each = LIST_FIRST(&client->dependencies), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        if (each->waiter == queue)
            drop(client, each);
    }
}
