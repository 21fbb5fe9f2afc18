/* Each piece is a request to a worker. Its tag chooses the descriptors that go with it. */
#include "common/base/scope.h"
#include "proto/message.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/kernels/kernels.h"
#include "tests/support/mock_kfd.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>

enum {
    TAG_COUNT = 3, /* of descriptors */
    TAG_UNSEALED = 4,
    TAG_UNWRITABLE = 8,
    TAG_ODD_SIZE = 16,
    TAG_MORE = 32,
    REQUESTS_MAX = 32, /* whose replies fit in the socket */
    REPLY_BYTES_MAX = 64 << 10
};

const ProtobufCMessageDescriptor *const fuzz_schema = &worker__request__descriptor;

static int file_to_import(uint8_t tag)
{
    int fd = fuzz_file("", 0);
    int seals = (tag & TAG_UNSEALED ? 0 : F_SEAL_SHRINK | F_SEAL_GROW) | (tag & TAG_UNWRITABLE ? F_SEAL_WRITE : 0);

    CHECK(ftruncate(fd, tag & TAG_ODD_SIZE ? 100 : 1 << 16) == 0 && fcntl(fd, F_ADD_SEALS, seals) == 0);
    return fd;
}

static size_t send_requests(int socket, struct input input)
{
    size_t count = 0;

    for (struct piece piece; count < REQUESTS_MAX && input_next(&input, &piece);) {
        struct frame_fds fds = {.count = piece.tag & TAG_COUNT};
        for (size_t i = 0; i < fds.count; i++)
            fds.fd[i] = file_to_import(piece.tag);
        count += frame_send(socket, piece.bytes, piece.size, piece.tag & TAG_MORE, &fds, MSG_DONTWAIT) == 0;
        frame_fds_close(&fds);
    }
    shutdown(socket, SHUT_WR);
    return count;
}

static size_t count_replies(int socket)
{
    for (size_t count = 0;; count++) {
        struct arena arena = ARENA(REPLY_BYTES_MAX);
        struct frame_fds fds;
        void *reply;
        int r = message_receive(socket, &worker__reply__descriptor, &arena, &reply, &fds, MSG_DONTWAIT);
        frame_fds_close(&fds);
        arena_free(&arena);
        CHECK(r == 0 || r == -EAGAIN || allocation_has_failed());
        if (r < 0)
            return count;
    }
}

/* As the worker's main does. */
void fuzz_start(void)
{
    signal(SIGPIPE, SIG_IGN);
}

void fuzz_one(struct input input)
{
    static struct client client;
    struct error error;
    int ends[2];

    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0);
    size_t requests = send_requests(ends[0], input);
    mock_client_open(&client, example_gfx942, example_gfx942_size);
    int r = mock_serve(&client, ends[1], &error);
    size_t replies = count_replies(ends[0]);
    /* It answers every request, or ends with a reason. */
    CHECK((r == 0 ? replies >= requests : replies > 0 && error.text[0]) || allocation_has_failed());
    mock_client_close(&client);
    close(ends[0]);
    close(ends[1]);
}
