#include "daemon/worker/server/code.h"

#include "common/base/scope.h"
#include "daemon/worker/code/kernel.h"
#include "daemon/worker/code/symbols.h"
#include "daemon/worker/kfd/compute_queue.h"

#include <assert.h>
#include <inttypes.h>
#include <sys/mman.h>

static int open_from_buffer(const struct client *client, const Worker__LoadCode *request, const struct kfd_gpu *gpu,
                            struct code_object *object, struct error *error)
{
    const struct client_buffer *buffer;

    LIST_FOREACH(buffer, &client->buffers, link)
        if (buffer->id == request->buffer)
            break;
    if (!buffer || buffer->imported || buffer->memory.kind != MEMORY_GTT || request->size > buffer->memory.size)
        return error_set(error, -EINVAL, "there is no GTT buffer %" PRIu64 " that holds %" PRIu64 " bytes",
                         request->buffer, request->size);
    if (request->size > CODE_SIZE_MAX - client->code_bytes)
        return error_set(error, -EDQUOT,
                         "cannot load a code object of %" PRIu64 " bytes: the limit is %d bytes and %" PRIu64
                         " are in use",
                         request->size, CODE_SIZE_MAX, client->code_bytes);
    AUTO_CLOSE int dmabuf = memory_export(&buffer->memory, error);
    if (dmabuf < 0)
        return dmabuf;
    void *bytes = mmap(NULL, buffer->memory.size, PROT_READ, MAP_SHARED, dmabuf, 0);
    if (bytes == MAP_FAILED)
        return error_set(error, -errno, "cannot map the code object's buffer: %m");
    int r = code_object_open(object, bytes, request->size, &gpu->shape, error);
    munmap(bytes, buffer->memory.size);
    return r;
}

/* The copy covers every page, so the VRAM needs no clearing. The caller pauses the client's queues, as for
 * clear_allocate_vram. */
static int upload(struct client_code *code, struct kfd_gpu *gpu, struct error *error)
{
    struct memory staging;
    struct queue queue = {0};
    int r = memory_allocate(&staging, gpu, MEMORY_CONTROL, code->object.image_size, error);

    if (r == 0)
        r = memory_allocate(&code->image, gpu, MEMORY_VRAM, staging.size, error);
    if (r == 0)
        r = code_object_place(&code->object, staging.bytes, code->image.address, error);
    if (r == 0)
        r = queue_create(&queue, gpu, (uint32_t)memory_round(SDMA_RING_MIN), error);
    struct sdma_job copy = {
        .kind = SDMA_COPY, .to = code->image.address, .from = staging.address, .size = staging.size};
    if (r == 0)
        r = queue_run(&queue, copy, error);
    int destroyed = queue_destroy(&queue);
    if (r == 0 && destroyed < 0)
        r = error_set(error, destroyed, "the driver did not release the queue: %m");
    memory_free(&staging);
    if (r < 0)
        memory_free(&code->image);
    return r;
}

static int load(struct client *client, struct client_code *code, struct kfd_gpu *gpu, struct error *error)
{
    int r = accounting_reserve(&client->accounting, gpu, MEMORY_VRAM, code->object.image_size, 1, error);

    /* For the staging buffer. */
    if (r == 0)
        r = accounting_reserve(&client->accounting, gpu, MEMORY_CONTROL, code->object.image_size, 0, error);
    if (r < 0)
        return r;
    usage_view_await_turn(&client->accounting.usage_view);
    r = client_set_running(client, gpu, false, error);
    if (r < 0)
        return r;
    r = upload(code, gpu, error);
    int resumed = client_set_running(client, gpu, true, error);
    if (r < 0 || resumed < 0)
        return resumed < 0 ? resumed : r;
    return accounting_count(&client->accounting, &code->image, error);
}

static void drop(struct client_code *code)
{
    memory_free(&code->image);
    code_object_close(&code->object);
    free(code);
}

int client_load_code(struct client *client, const Worker__LoadCode *request, Worker__Code *reply, struct error *error)
{
    struct kfd_gpu *gpu;
    int r = client_gpu(client, request->gpu, &gpu, error);

    if (r == 0)
        r = compute_queue_possible(gpu, error);
    if (r < 0)
        return r;
    struct client_code *code = calloc(1, sizeof(*code));
    if (!code)
        return error_set(error, -ENOMEM, "the worker is out of memory");
    r = open_from_buffer(client, request, gpu, &code->object, error);
    if (r == 0)
        r = load(client, code, gpu, error);
    if (r < 0) {
        drop(code);
        return r;
    }
    reply->id = code->id = ++client->last_id;
    client->code_bytes += code->object.file_size;
    LIST_INSERT_HEAD(&client->codes, code, link);
    return 0;
}

static struct client_code *find(const struct client *client, uint64_t id, struct error *error)
{
    struct client_code *code;

    LIST_FOREACH(code, &client->codes, link)
        if (code->id == id)
            return code;
    (void)error_set(error, -ENOENT, "there is no code object %" PRIu64, id);
    return NULL;
}

void client_describe_kernel(struct aql_kernel *kernel, Worker__Kernel *reply)
{
    *reply = (Worker__Kernel)WORKER__KERNEL__INIT;
    reply->descriptor_address = kernel->descriptor_address;
    reply->lds_size = kernel->lds_size;
    reply->lds_max = kernel->lds_max;
    reply->own_size = kernel->own_size;
    reply->padded_size = kernel->padded_size;
    reply->all_size = kernel->all_size;
    reply->n_hidden = COUNT_OF(kernel->hidden);
    reply->hidden = kernel->hidden;
    reply->workgroup_max = kernel->workgroup_max;
    reply->n_required_workgroup = COUNT_OF(kernel->required_workgroup);
    reply->required_workgroup = kernel->required_workgroup;
    reply->whole_workgroups = kernel->whole_workgroups;
    reply->has_scratch_size = reply->has_dynamic_stack = reply->has_wave_size = true;
    reply->scratch_size = kernel->scratch_size;
    reply->dynamic_stack = kernel->dynamic_stack;
    reply->wave_size = kernel->wave_size;
}

int client_find_kernel(struct client *client, const Worker__FindKernel *request, struct aql_kernel *kernel,
                       Worker__Kernel *reply, struct error *error)
{
    const struct client_code *code = find(client, request->code, error);
    int r = code ? code_object_kernel(&code->object, code->image.address, request->name, kernel, error) : -ENOENT;

    if (r < 0)
        return r;
    if (!request->scratch && (kernel->scratch_size > 0 || kernel->dynamic_stack))
        return error_set(
            error, -EOPNOTSUPP,
            "the kernel \"%.100s\" needs scratch memory, which this libgpuvalet cannot ask for; upgrade it",
            request->name);
    client_describe_kernel(kernel, reply);
    return 0;
}

int client_list_symbols(struct client *client, const Worker__ListSymbols *request, struct symbol_page *page,
                        Worker__Reply *reply, struct error *error)
{
    const struct client_code *code = find(client, request->code, error);
    struct code_symbol symbol;

    if (!code)
        return -ENOENT;
    reply->cursor = request->cursor;
    reply->symbols = page->pointers;
    for (size_t bytes = 0; reply->n_symbols < SYMBOL_PAGE_COUNT && bytes < SYMBOL_PAGE_BYTES;
         bytes += symbol.name_size) {
        if (!code_next_symbol(&code->object, &reply->cursor, FRAME_REQUEST_MAX, &symbol))
            return 0;
        Worker__Symbol *entry = &page->symbols[reply->n_symbols];
        *entry = (Worker__Symbol)WORKER__SYMBOL__INIT;
        entry->name = (ProtobufCBinaryData){symbol.name_size, (uint8_t *)symbol.name};
        entry->kernel = symbol.is_kernel;
        entry->address = code->image.address + symbol.offset;
        entry->size = symbol.size;
        page->pointers[reply->n_symbols++] = entry;
    }
    reply->has_cursor = true;
    return 0;
}

int client_unload_code(struct client *client, uint64_t id, bool keep_address, struct error *error)
{
    struct client_code *code = find(client, id, error);

    if (!code)
        return -ENOENT;
    assert(client->code_bytes >= code->object.file_size);
    client->code_bytes -= code->object.file_size;
    accounting_note_free(&client->accounting, code->image.size);
    LIST_REMOVE(code, link);
    code->image.keep_address = keep_address;
    drop(code);
    return 0;
}
