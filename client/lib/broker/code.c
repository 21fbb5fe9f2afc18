#include "client/lib/broker/code.h"

#include "client/lib/broker/code_symbols.h"
#include "client/lib/broker/retire.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    NAME_SIZE_MAX = FRAME_REQUEST_MAX - 96,
    STACK_SIZE_DEFAULT = 4 << 10,
    STACK_SIZE_MAX = 64 << 10,
};

static int load_from(struct gpuvalet_code *code, const struct gpuvalet_buffer *buffer)
{
    Worker__LoadCode wanted = WORKER__LOAD_CODE__INIT;
    Worker__Request request = WORKER__REQUEST__INIT;
    struct worker_reply reply = {0};

    wanted.gpu = (uint32_t)code->gpu;
    wanted.buffer = buffer->id;
    wanted.size = buffer->size;
    request.body_case = WORKER__REQUEST__BODY_LOAD_CODE;
    request.load_code = &wanted;
    int r = retire_call(code->lease, &request, NULL, &reply);
    if (r == 0 && reply.message->code)
        code->id = reply.message->code->id;
    else if (r == 0)
        r = client_fail(-EPROTO, "the worker's answer holds no code object");
    worker_reply_free(&reply);
    return r;
}

static int load(struct gpuvalet_code *code, const void *bytes, size_t size)
{
    struct gpuvalet_buffer *buffer;
    void *copy;
    int r = buffer_new_own(code->lease, code->gpu, GPUVALET_GTT, size, false, &buffer);

    if (r == 0)
        r = gpuvalet_buffer_map(buffer, &copy);
    if (r == 0) {
        memcpy(copy, bytes, size);
        r = load_from(code, buffer);
    }
    if (buffer)
        buffer_free_own(buffer);
    return r;
}

/* The program never frees a kernel, and so may have its handle for ever. */
static void code_abandon(void *object)
{
    struct gpuvalet_code *code = object;

    for (struct gpuvalet_kernel *kernel = LIST_FIRST(&code->kernels), *next; kernel; kernel = next) {
        next = LIST_NEXT(kernel, entry);
        free(kernel->name);
        *kernel = (struct gpuvalet_kernel){0};
    }
    code_symbols_free(code->symbols);
    lease_free_handle(code->lease, code, sizeof(*code));
}

int gpuvalet_code_load(struct gpuvalet_lease *lease, size_t gpu, const void *bytes, size_t size,
                       struct gpuvalet_code **code)
{
    int r = lease_check(lease);

    *code = NULL;
    if (r < 0)
        return r;
    if (size == 0)
        return client_fail(-ENOEXEC, "the code object is empty");
    struct gpuvalet_code *made = lease_new_handle(lease, sizeof(*made));
    if (!made)
        return client_fail_memory();
    *made = (struct gpuvalet_code){.lease = lease, .gpu = gpu, .stack_size = STACK_SIZE_DEFAULT};
    r = load(made, bytes, size);
    if (r < 0) {
        code_abandon(made);
        return r;
    }
    lease->broker.code_loads++;
    lease_add_resource(lease, &made->resource, made, code_abandon);
    *code = made;
    return 0;
}

int code_take_kernel(struct aql_kernel *kernel, const Worker__Kernel *given)
{
    if (!given || given->n_hidden < AQL_HIDDEN_COUNT || given->n_required_workgroup < 3)
        return client_fail(-EPROTO, "the worker's answer holds no kernel");
    for (size_t i = AQL_HIDDEN_COUNT; i < given->n_hidden; i++)
        if (given->hidden[i] != AQL_ABSENT)
            return client_fail(-ENOTSUP, "this libgpuvalet does not know one of the kernel's arguments; upgrade it");
    *kernel = (struct aql_kernel){
        .descriptor_address = given->descriptor_address,
        .lds_size = given->lds_size,
        .lds_max = given->lds_max,
        .own_size = given->own_size,
        .padded_size = given->padded_size,
        .all_size = given->all_size,
        .workgroup_max = given->workgroup_max,
        .whole_workgroups = given->whole_workgroups,
        .dynamic_stack = given->dynamic_stack,
        .scratch_size = given->scratch_size,
        .wave_size = given->wave_size,
    };
    memcpy(kernel->hidden, given->hidden, sizeof(kernel->hidden));
    memcpy(kernel->required_workgroup, given->required_workgroup, sizeof(kernel->required_workgroup));
    return aql_kernel_is_sound(kernel) ? 0 : client_fail(-EPROTO, "the worker's answer holds an impossible kernel");
}

static int ask_for_kernel(struct gpuvalet_kernel *kernel)
{
    Worker__FindKernel wanted = WORKER__FIND_KERNEL__INIT;
    Worker__Request request = WORKER__REQUEST__INIT;
    struct worker_reply reply = {0};

    wanted.code = kernel->code->id;
    wanted.name = kernel->name;
    wanted.has_scratch = wanted.scratch = true;
    request.body_case = WORKER__REQUEST__BODY_FIND_KERNEL;
    request.find_kernel = &wanted;
    int r = broker_call(kernel->code->lease, &request, &reply);
    if (r == 0)
        r = code_take_kernel(&kernel->aql, reply.message->kernel);
    worker_reply_free(&reply);
    return r;
}

static const struct gpuvalet_kernel *known_kernel(struct gpuvalet_code *code, const char *name)
{
    struct gpuvalet_kernel *kernel;

    pthread_mutex_lock(&code->lease->broker.lock);
    LIST_FOREACH(kernel, &code->kernels, entry)
        if (strcmp(kernel->name, name) == 0)
            break;
    pthread_mutex_unlock(&code->lease->broker.lock);
    return kernel;
}

int gpuvalet_code_kernel(struct gpuvalet_code *code, const char *name, const struct gpuvalet_kernel **kernel)
{
    int r = lease_check(code->lease);

    *kernel = r < 0 ? NULL : known_kernel(code, name);
    if (r < 0 || *kernel)
        return r;
    if (strlen(name) >= NAME_SIZE_MAX)
        return client_fail(-EINVAL, "a kernel's name must be shorter than %d bytes", NAME_SIZE_MAX);
    struct gpuvalet_kernel *made = lease_new_handle(code->lease, sizeof(*made));
    if (!made)
        return client_fail_memory();
    made->code = code;
    made->name = strdup(name);
    r = made->name ? ask_for_kernel(made) : client_fail_memory();
    if (r < 0) {
        free(made->name);
        lease_free_handle(code->lease, made, sizeof(*made));
        return r;
    }
    pthread_mutex_lock(&code->lease->broker.lock);
    LIST_INSERT_HEAD(&code->kernels, made, entry);
    pthread_mutex_unlock(&code->lease->broker.lock);
    *kernel = made;
    return 0;
}

uint64_t gpuvalet_kernel_address(const struct gpuvalet_kernel *kernel)
{
    return kernel->aql.descriptor_address;
}

uint32_t gpuvalet_kernel_lds_size(const struct gpuvalet_kernel *kernel)
{
    return kernel->aql.lds_size;
}

uint32_t gpuvalet_kernel_segment_size(const struct gpuvalet_kernel *kernel)
{
    return kernel->aql.all_size;
}

uint32_t gpuvalet_kernel_arguments_size(const struct gpuvalet_kernel *kernel)
{
    return kernel->aql.own_size;
}

uint32_t gpuvalet_kernel_workgroup_max(const struct gpuvalet_kernel *kernel)
{
    return kernel->aql.workgroup_max;
}

uint32_t gpuvalet_kernel_required_workgroup(const struct gpuvalet_kernel *kernel, size_t axis)
{
    return axis < 3 ? kernel->aql.required_workgroup[axis] : 0;
}

uint32_t gpuvalet_kernel_wave_size(const struct gpuvalet_kernel *kernel)
{
    return kernel->aql.wave_size;
}

uint32_t gpuvalet_kernel_scratch_size(const struct gpuvalet_kernel *kernel)
{
    uint64_t size = (uint64_t)kernel->aql.scratch_size + (kernel->aql.dynamic_stack ? kernel->code->stack_size : 0);

    return size < UINT32_MAX ? (uint32_t)size : UINT32_MAX;
}

int gpuvalet_code_set_stack_size(struct gpuvalet_code *code, uint32_t bytes)
{
    int r = lease_check(code->lease);

    if (r < 0)
        return r;
    if (bytes > STACK_SIZE_MAX)
        return client_fail(-EINVAL, "a work-item's stack can have %d bytes, not %u", STACK_SIZE_MAX, bytes);
    code->stack_size = bytes;
    return 0;
}

static int get_symbols(struct gpuvalet_code *code, struct code_symbols **symbols)
{
    struct code_symbols *none = NULL;
    int r = lease_check(code->lease);

    *symbols = code->symbols;
    if (r < 0 || *symbols)
        return r;
    r = code_symbols_fetch(code->lease, code->gpu, code->id, symbols);
    if (r == 0 && !atomic_compare_exchange_strong(&code->symbols, &none, *symbols)) {
        code_symbols_free(*symbols);
        *symbols = none;
    }
    return r;
}

int gpuvalet_code_kernel_name(struct gpuvalet_code *code, size_t index, const char **name)
{
    struct code_symbols *symbols;
    int r = get_symbols(code, &symbols);

    *name = r == 0 && index < symbols->kernel_count ? symbols->kernels[index] : NULL;
    return r;
}

int gpuvalet_code_global_name(struct gpuvalet_code *code, size_t index, const char **name)
{
    struct code_symbols *symbols;
    int r = get_symbols(code, &symbols);

    *name = r == 0 && index < symbols->global_count ? symbols->globals[index].name : NULL;
    return r;
}

int gpuvalet_code_global(struct gpuvalet_code *code, const char *name, struct gpuvalet_buffer **buffer)
{
    struct code_symbols *symbols;
    struct gpuvalet_buffer *found = NULL;
    int r = get_symbols(code, &symbols);

    *buffer = NULL;
    if (r < 0)
        return r;
    for (size_t i = 0; i < symbols->global_count; i++) {
        if (strcmp(symbols->globals[i].name, name) != 0)
            continue;
        if (found)
            return client_fail(-EINVAL, "the code object has several static variables \"%.100s\"; rename one", name);
        found = symbols->globals[i].buffer;
    }
    *buffer = found;
    return found ? 0 : client_fail(-ENOENT, "the code object has no global variable \"%.100s\"", name);
}

static void release(struct gpuvalet_lease *lease, uint64_t id, bool early)
{
    Worker__Request request = WORKER__REQUEST__INIT;

    request.body_case = WORKER__REQUEST__BODY_UNLOAD_CODE;
    request.unload_code = id;
    request.has_keep_address = request.keep_address = early;
    broker_notify(lease, &request);
}

void gpuvalet_code_free(struct gpuvalet_code *code)
{
    struct gpuvalet_lease *lease = code ? lease_begin_free(&code->lease) : NULL;

    if (!lease)
        return;
    uint64_t id = code->id;
    lease_remove_resource(lease, &code->resource);
    code_abandon(code);
    retire(lease, release, id);
    lease_end_free(lease);
}
