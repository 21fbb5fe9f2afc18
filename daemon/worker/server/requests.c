#include "daemon/worker/server/requests.h"

#include "daemon/worker/sandbox/fd_filter.h"
#include "daemon/worker/server/buffers.h"
#include "daemon/worker/server/code.h"
#include "daemon/worker/server/dependencies.h"
#include "daemon/worker/server/facts.h"
#include "daemon/worker/server/monitor.h"
#include "daemon/worker/server/queues.h"
#include "daemon/worker/server/scratch.h"
#include "proto/message.h"

#include <errno.h>

enum {
    REQUEST_MEMORY_MAX = 64 << 10
};

struct answer {
    Worker__Reply reply;
    Worker__Buffer buffer;
    Worker__Queue queue;
    Worker__Code code;
    Worker__Kernel kernel;
    struct aql_kernel found;
    uint64_t facts[FACT_COUNT];
    struct symbol_page symbols;
    struct frame_fds fds;
};

static int receive(int socket, struct arena *arena, Worker__Request **request, struct frame_fds *fds,
                   struct error *error)
{
    uint8_t bytes[FRAME_REQUEST_MAX];
    bool more = false;
    ssize_t size = frame_receive(socket, bytes, sizeof(bytes), &more, fds, 0);

    if (size == -EMSGSIZE || more)
        return error_set(error, -EMSGSIZE, "a request must be one frame of at most %d bytes", FRAME_REQUEST_MAX);
    if (size < 0)
        return error_set(error, (int)size, "cannot read a request: %m");
    Worker__Request *unpacked = arena_unpack(arena, &worker__request__descriptor, bytes, (size_t)size);
    if (!unpacked)
        return error_set(error, -EBADMSG, "the request is malformed");
    if (fds->count != (unpacked->body_case == WORKER__REQUEST__BODY_IMPORT ? 1 : 0))
        return error_set(error, -EBADMSG, "a request to import must carry one descriptor, and any other none");
    *request = unpacked;
    return 0;
}

static int add_dependency(struct client *client, const Worker__Depend *request, struct answer *answer,
                          struct error *error)
{
    struct aql_kernel *kernel;
    int r = client_add_dependency(client, request, &kernel, error);

    if (r == 0 && kernel) {
        client_describe_kernel(kernel, &answer->kernel);
        answer->reply.kernel = &answer->kernel;
    }
    return r;
}

static int perform(struct client *client, const Worker__Request *request, const struct frame_fds *given,
                   struct answer *answer, struct error *error)
{
    switch (request->body_case) {
    case WORKER__REQUEST__BODY_ALLOCATE:
        answer->reply.buffer = &answer->buffer;
        return client_allocate_buffer(client, request->allocate, &answer->buffer, &answer->fds, error);
    case WORKER__REQUEST__BODY_FREE_BUFFER:
        return client_free_buffer(client, request->free_buffer, request->keep_address, error);
    case WORKER__REQUEST__BODY_CREATE_QUEUE:
        answer->reply.queue = &answer->queue;
        return client_create_queue(client, request->create_queue, &answer->queue, &answer->fds, error);
    case WORKER__REQUEST__BODY_DESTROY_QUEUE:
        return client_destroy_queue(client, request->destroy_queue, error);
    case WORKER__REQUEST__BODY_LOAD_CODE:
        answer->code = (Worker__Code)WORKER__CODE__INIT;
        answer->reply.code = &answer->code;
        return client_load_code(client, request->load_code, &answer->code, error);
    case WORKER__REQUEST__BODY_FIND_KERNEL:
        answer->reply.kernel = &answer->kernel;
        return client_find_kernel(client, request->find_kernel, &answer->found, &answer->kernel, error);
    case WORKER__REQUEST__BODY_UNLOAD_CODE:
        return client_unload_code(client, request->unload_code, request->keep_address, error);
    case WORKER__REQUEST__BODY_SET_HANG_LIMIT:
        return monitor_set_hang_limit(client, request->set_hang_limit, error);
    case WORKER__REQUEST__BODY_IMPORT:
        answer->reply.buffer = &answer->buffer;
        return client_import_buffer(client, given->fd[0], &answer->buffer, error);
    case WORKER__REQUEST__BODY_EXPORT_BUFFER:
        return client_export_buffer(client, request->export_buffer, &answer->fds, error);
    case WORKER__REQUEST__BODY_SHARE:
        return client_share_buffer(client, request->share, error);
    case WORKER__REQUEST__BODY_RESERVE_SCRATCH:
        return client_reserve_scratch(client, request->reserve_scratch, error);
    case WORKER__REQUEST__BODY_DEPEND:
        return add_dependency(client, request->depend, answer, error);
    case WORKER__REQUEST__BODY_DESCRIBE:
        answer->reply.n_facts = FACT_COUNT;
        answer->reply.facts = answer->facts;
        return client_describe(client, request->describe, answer->facts, error);
    case WORKER__REQUEST__BODY_LIST_SYMBOLS:
        return client_list_symbols(client, request->list_symbols, &answer->symbols, &answer->reply, error);
    default:
        return error_set(error, -EOPNOTSUPP,
                         "this worker, of gpuvalet " GPUVALET_VERSION ", does not know that request");
    }
}

static int send_failure(int socket, int r, struct error *error)
{
    Worker__Failure failure = WORKER__FAILURE__INIT;
    Worker__Reply reply = WORKER__REPLY__INIT;

    failure.number = (uint32_t)-r;
    failure.message = error->text;
    reply.failure = &failure;
    return message_send(socket, &reply.base, NULL);
}

static int serve_one(struct client *client, int source, int socket, struct error *error)
{
    struct answer answer = {.reply = WORKER__REPLY__INIT, .buffer = WORKER__BUFFER__INIT, .queue = WORKER__QUEUE__INIT};
    struct arena arena = ARENA(REQUEST_MEMORY_MAX);
    Worker__Request *request = NULL;
    struct frame_fds given;
    int r = receive(source, &arena, &request, &given, error);

    if (request)
        r = perform(client, request, &given, &answer, error);
    frame_fds_close(&given);
    client_publish_usage(client);
    int sent = r < 0 ? send_failure(socket, r, error) : message_send(socket, &answer.reply.base, &answer.fds);
    frame_fds_close(&answer.fds);
    arena_free(&arena);
    if (!request || client->broken)
        return r;
    return sent < 0 ? error_set(error, sent, "cannot reply to the client: %m") : 0;
}

/* Returns the socket that has the next request. */
static int await_request(struct client *client, int socket, int fd_filter, struct error *error)
{
    int r = monitor_until_request(client, socket, error);

    if (r < 0 || !frame_next_has_fds(socket))
        return r < 0 ? r : socket;
    r = fd_filter_ask(fd_filter);
    if (r < 0)
        return error_set(error, -EIO, "the process that filters descriptors has gone");
    r = monitor_until_request(client, fd_filter, error);
    return r < 0 ? r : fd_filter;
}

int requests_serve(struct client *client, int socket, int fd_filter, struct error *error)
{
    int r;

    while ((r = await_request(client, socket, fd_filter, error)) >= 0 && (r = serve_one(client, r, socket, error)) == 0)
        continue;
    return r == -ECONNRESET || r == -EPIPE ? 0 : r;
}
