/* The first piece's tag chooses a call of the library or a command. The others are what its connections receive. */
#include "client/cli/admin/partition.h"
#include "client/cli/doctor/doctor.h"
#include "client/cli/history/history.h"
#include "client/cli/history/receipt.h"
#include "client/cli/jobs/list.h"
#include "client/cli/lease/env.h"
#include "client/cli/lease/reserve.h"
#include "client/cli/status/metrics.h"
#include "client/cli/status/status.h"
#include "client/cli/status/top.h"
#include "client/ipc/connection.h"
#include "client/output/output.h"
#include "common/base/scope.h"
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <getopt.h>
#include <gpuvalet.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

enum {
    TAG_LAST = 1, /* of this connection */
    TAG_HANG_UP = 2,
    TAG_MORE = 4,
    TAG_DESCRIPTOR = 8,
    TAG_RAW = 16,
    CONNECTIONS_MAX = 8
};

const ProtobufCMessageDescriptor *const fuzz_schema = &wire__reply__descriptor;

static struct input rest;
static int far_ends[CONNECTIONS_MAX];
static size_t connection_count;
static const char *root;

static void send_piece(int socket, const struct piece *piece)
{
    AUTO_CLOSE int file = piece->tag & TAG_DESCRIPTOR ? fuzz_file("", 0) : -1;

    if (piece->tag & TAG_RAW)
        send(socket, piece->bytes, piece->size, MSG_NOSIGNAL);
    else
        frame_send(socket, piece->bytes, piece->size, piece->tag & TAG_MORE, &(struct frame_fds){file >= 0, {file}}, 0);
    if (piece->tag & TAG_HANG_UP)
        shutdown(socket, SHUT_WR);
}

/* No socket is reached: the caller's becomes one end of a pair, with all its answers waiting. */
int __wrap_connect(int socket, const struct sockaddr *address, socklen_t size)
{
    struct piece piece = {0};
    int ends[2];

    (void)address, (void)size;
    if (connection_count == CONNECTIONS_MAX || rest.size == 0) {
        errno = ECONNREFUSED;
        return -1;
    }
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
    CHECK(dup3(ends[0], socket, O_CLOEXEC) == socket);
    close(ends[0]);
    far_ends[connection_count++] = ends[1];
    while (!(piece.tag & (TAG_LAST | TAG_HANG_UP)) && input_next(&rest, &piece))
        send_piece(ends[1], &piece);
    return 0;
}

MOCK(deadline_left);
int __wrap_deadline_left(uint64_t deadline)
{
    (void)deadline;
    return 0;
}

/* A time in 1970 makes it due at once. */
MOCK(timerfd_settime);
int __wrap_timerfd_settime(int fd, int flags, const struct itimerspec *when, struct itimerspec *old)
{
    return __real_timerfd_settime(fd, flags | TFD_TIMER_ABSTIME, when, old);
}

static void use_list(void)
{
    struct gpuvalet_list *list;
    const struct gpuvalet_gpu *gpu;

    if (gpuvalet_list_gpus(&list) < 0)
        return;
    for (size_t i = 0; (gpu = gpuvalet_list_gpu(list, i)); i++) {
        CHECK(gpuvalet_gpu_id(gpu) && gpuvalet_gpu_pci(gpu));
        printf("%s %s %s %s %d %d\n", gpuvalet_gpu_name(gpu), gpuvalet_gpu_mode(gpu), gpuvalet_gpu_state(gpu),
               gpuvalet_gpu_cleaning(gpu), gpuvalet_gpu_render_minor(gpu), gpuvalet_gpu_vram_bytes(gpu) > 0);
    }
    gpuvalet_list_free(list);
}

static void use_lease(void)
{
    struct gpuvalet_lease *lease;

    if (gpuvalet_lease_start(GPUVALET_BROKERED, NULL, &lease) < 0)
        return;
    for (size_t i = 0; i < CONNECTIONS_MAX; i++) {
        gpuvalet_lease_wait(lease, 0);
        gpuvalet_lease_dispatch(lease);
        gpuvalet_lease_set_power(lease, GPUVALET_POWER_PEAK);
    }
    for (char *notice; (notice = gpuvalet_lease_take_notice(lease)); free(notice))
        text_check(notice);
    for (size_t i = 0; i < gpuvalet_lease_gpu_count(lease); i++)
        CHECK(gpuvalet_lease_gpu_id(lease, i) && gpuvalet_lease_gpu_pci(lease, i));
    text_check(gpuvalet_lease_reason(lease));
    gpuvalet_lease_free(lease);
}

static void use_receipt(void)
{
    struct gpuvalet_receipt *receipt;
    uint64_t number;

    if (gpuvalet_receipt_get(0, &receipt) < 0)
        return;
    for (size_t i = 0; i <= gpuvalet_receipt_gpu_count(receipt); i++) {
        text_check(gpuvalet_receipt_text(receipt, i, "shortfall"));
        gpuvalet_receipt_number(receipt, i, "wiped_at", &number);
    }
    gpuvalet_receipt_free(receipt);
}

static void use_command(size_t choice, bool json)
{
    const struct {
        const struct command *command;
        const char *operands[2];
    } choices[] = {
        {&status_command, {0}},    {&top_command, {0}},     {&metrics_command, {0}},
        {&env_command, {0}},       {&history_command, {0}}, {&partition_command, {"0"}},
        {&extend_command, {"1h"}}, {&release_command, {0}}, {&doctor_command, {"--root", root}},
        {&receipt_command, {"7"}}, {&jobs_command, {0}},
    };
    const struct command *command = choices[choice % COUNT_OF(choices)].command;
    const char *const *operands = choices[choice % COUNT_OF(choices)].operands;
    char *arguments[5] = {(char *)command->name};
    int count = 1;

    if (json)
        arguments[count++] = "--json";
    for (size_t i = 0; i < 2 && operands[i]; i++)
        arguments[count++] = (char *)operands[i];
    optind = 0;
    command->run(count, arguments);
    scratch_free();
}

void fuzz_start(void)
{
    root = fuzz_path("root");
    setenv("GPUVALET_SOCKET", fuzz_path("socket"), 1);
    output_capture();
}

void fuzz_one(struct input input)
{
    struct piece first;

    rest = input;
    if (!input_next(&rest, &first))
        return;
    if (first.tag == 0)
        use_list();
    else if (first.tag == 1)
        use_lease();
    else if (first.tag == 2)
        use_receipt();
    else if (!getenv("GPUVALET_FUZZ_ALLOCATIONS")) /* a command exits when memory runs out */
        use_command((first.tag - 3U) / 2, first.tag % 2);
    text_check(gpuvalet_error());
    output_check();
    while (connection_count > 0)
        close(far_ends[--connection_count]);
}
