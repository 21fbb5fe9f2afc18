#include "client/lib/broker/code_symbols.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Doubles the array whenever its count is a power of two. */
static void *with_room(void *array, size_t count, size_t size)
{
    return (count & (count - 1)) != 0 ? array : reallocarray(array, count > 0 ? 2 * count : 1, size);
}

static bool add_kernel(struct code_symbols *symbols, char *name)
{
    char **kernels = (char **)with_room((void *)symbols->kernels, symbols->kernel_count, sizeof(*kernels));

    if (!kernels)
        return false;
    symbols->kernels = kernels;
    kernels[symbols->kernel_count++] = name;
    return true;
}

static bool add_global(struct code_symbols *symbols, char *name, struct gpuvalet_lease *lease, size_t gpu,
                       const Worker__Symbol *given)
{
    struct code_global *globals = with_room(symbols->globals, symbols->global_count, sizeof(*globals));

    if (!globals)
        return false;
    symbols->globals = globals;
    struct gpuvalet_buffer *buffer = buffer_new_handle(lease, gpu, GPUVALET_VRAM, given->size);
    if (!buffer)
        return false;
    buffer->address = given->address;
    buffer->is_global = true;
    globals[symbols->global_count++] = (struct code_global){name, buffer};
    return true;
}

static int add(struct code_symbols *symbols, struct gpuvalet_lease *lease, size_t gpu, const Worker__Symbol *given)
{
    char *name = strndup(given->name.data ? (const char *)given->name.data : "", given->name.len);

    if (name && (given->kernel ? add_kernel(symbols, name) : add_global(symbols, name, lease, gpu, given)))
        return 0;
    free(name);
    return client_fail_memory();
}

/* Sets the cursor to 0 after the last. */
static int fetch_some(struct code_symbols *symbols, struct gpuvalet_lease *lease, size_t gpu,
                      Worker__ListSymbols *wanted)
{
    Worker__Request request = WORKER__REQUEST__INIT;
    struct worker_reply reply = {0};

    request.body_case = WORKER__REQUEST__BODY_LIST_SYMBOLS;
    request.list_symbols = wanted;
    int r = broker_call(lease, &request, &reply);
    for (size_t i = 0; r == 0 && i < reply.message->n_symbols; i++)
        r = add(symbols, lease, gpu, reply.message->symbols[i]);
    if (r == 0)
        wanted->cursor = reply.message->cursor > wanted->cursor ? reply.message->cursor : 0;
    worker_reply_free(&reply);
    return r;
}

int code_symbols_fetch(struct gpuvalet_lease *lease, size_t gpu, uint64_t code_id, struct code_symbols **symbols)
{
    Worker__ListSymbols wanted = WORKER__LIST_SYMBOLS__INIT;
    struct code_symbols *made = calloc(1, sizeof(*made));
    int r;

    *symbols = NULL;
    if (!made)
        return client_fail_memory();
    wanted.code = code_id;
    do
        r = fetch_some(made, lease, gpu, &wanted);
    while (r == 0 && wanted.cursor != 0);
    if (r < 0)
        code_symbols_free(made);
    else
        *symbols = made;
    return r;
}

void code_symbols_free(struct code_symbols *symbols)
{
    if (!symbols)
        return;
    for (size_t i = 0; i < symbols->kernel_count; i++)
        free(symbols->kernels[i]);
    for (size_t i = 0; i < symbols->global_count; i++) {
        free(symbols->globals[i].name);
        /* The program may have the handle for ever. */
        *symbols->globals[i].buffer = (struct gpuvalet_buffer){0};
    }
    free((void *)symbols->kernels);
    free(symbols->globals);
    free(symbols);
}
