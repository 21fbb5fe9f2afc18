/* Each piece is a worker's reply. Its tag's low bits choose a call of the library, the rest its descriptors. */
#include "client/lib/broker/code.h"
#include "client/lib/lease/lease.h"
#include "common/base/scope.h"
#include "tests/fuzz/fuzz.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

enum {
    CALLS = 16,
    FILE_SIZE = 1 << 20
};

const ProtobufCMessageDescriptor *const fuzz_schema = &worker__reply__descriptor;

/* The latest of each. The lease frees them all. */
struct held {
    struct gpuvalet_lease *lease;
    struct gpuvalet_buffer *buffer;
    struct gpuvalet_queue *queue;
    struct gpuvalet_code *code;
    const struct gpuvalet_kernel *kernel;
};

MOCK(deadline_left);
int __wrap_deadline_left(uint64_t deadline)
{
    (void)deadline;
    return 0;
}

static int empty_file(void)
{
    int fd = fuzz_file("", 0);

    CHECK(ftruncate(fd, FILE_SIZE) == 0);
    return fd;
}

static void send_replies(int socket, struct input input)
{
    for (struct piece piece; input_next(&input, &piece);) {
        struct frame_fds fds = {.count = piece.tag / CALLS % (FRAME_FDS_MAX + 1)};
        for (size_t i = 0; i < fds.count; i++)
            fds.fd[i] = empty_file();
        frame_send(socket, piece.bytes, piece.size, false, &fds, MSG_DONTWAIT);
        frame_fds_close(&fds);
    }
    shutdown(socket, SHUT_WR);
}

static void use(const struct held *held)
{
    static const uint32_t grid[] = {128, 1, 1}, workgroup[] = {64, 1, 1};
    static uint8_t bytes[2 * 4096];
    uint64_t ticket = 0;

    if (held->buffer && gpuvalet_buffer_memory(held->buffer) != GPUVALET_VRAM)
        gpuvalet_buffer_write(held->buffer, 0, bytes, sizeof(bytes));
    if (!held->queue)
        return;
    if (held->buffer)
        gpuvalet_queue_fill(held->queue, held->buffer, 0, 1, 64, &ticket);
    if (held->kernel)
        gpuvalet_queue_launch(held->queue, held->kernel, grid, workgroup, 0, bytes, held->kernel->aql.own_size % 4096,
                              &ticket);
    gpuvalet_queue_submit(held->queue, bytes, 0, &ticket);
    gpuvalet_queue_wait(held->queue, ticket, 0);
}

static void inspect(struct held *held)
{
    const struct gpuvalet_kernel *kernel = held->kernel;
    const char *name;

    gpuvalet_code_global(held->code, "table", &held->buffer);
    for (size_t i = 0; gpuvalet_code_kernel_name(held->code, i, &name) == 0 && name; i++)
        CHECK(strlen(name) < FILE_SIZE);
    for (size_t i = 0; gpuvalet_code_global_name(held->code, i, &name) == 0 && name; i++)
        CHECK(gpuvalet_code_global(held->code, name, &(struct gpuvalet_buffer *){0}) != -ENOENT);
    CHECK(gpuvalet_code_set_stack_size(held->code, UINT32_MAX) < 0);
    if (kernel)
        CHECK(gpuvalet_kernel_arguments_size(kernel) <= gpuvalet_kernel_segment_size(kernel) &&
              gpuvalet_kernel_workgroup_max(kernel) <= AQL_WORKGROUP_MAX);
}

static void call(struct held *held, unsigned choice)
{
    AUTO_CLOSE int file = choice == 1 ? empty_file() : -1;

    if (choice == 0)
        gpuvalet_buffer_new(held->lease, 0, GPUVALET_GTT, 2 * 4096, &held->buffer);
    else if (choice == 1)
        gpuvalet_buffer_import(held->lease, file, &held->buffer);
    else if (choice == 2 || choice == 3)
        gpuvalet_queue_new(held->lease, 0, choice == 2 ? GPUVALET_SDMA : GPUVALET_AQL, 0, &held->queue);
    else if (choice == 4)
        gpuvalet_code_load(held->lease, 0, "code", 4, &held->code);
    else if (choice == 5 && held->code)
        gpuvalet_code_kernel(held->code, "kernel", &held->kernel);
    else if (choice == 6 && held->buffer)
        gpuvalet_buffer_share(held->buffer, 1);
    else if (choice == 7)
        gpuvalet_lease_set_hang_limit(held->lease, 1);
    else if (choice == 12)
        gpuvalet_lease_fact(held->lease, 0, GPUVALET_FACT_VRAM_FREE, &(uint64_t){0});
    else if (choice == 13 && held->code)
        inspect(held);
    else if (choice == 14 && held->queue)
        gpuvalet_queue_set_timing(held->queue, 1);
    use(held);
    text_check(gpuvalet_error());
}

void fuzz_start(void)
{
    setenv("GPUVALET_SOCKET", fuzz_path("socket"), 1);
}

void fuzz_one(struct input input)
{
    struct held held = {0};
    int daemon[2], worker[2];

    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, daemon) == 0);
    if (lease_adopt(&(struct lease_key){.id = 1}, daemon[0], &held.lease) < 0) {
        close(daemon[1]);
        return;
    }
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, worker) == 0);
    held.lease->worker_socket = worker[0];
    send_replies(worker[1], input);
    for (struct piece piece; input_next(&input, &piece);)
        call(&held, piece.tag % CALLS);
    gpuvalet_lease_detach(held.lease);
    close(worker[1]);
    close(daemon[1]);
}
