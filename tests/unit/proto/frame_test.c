/* Frames and messages on a socket pair, above all their descriptors. */
#include "proto/gpuvalet.pb-c.h"
#include "proto/message.h"
#include "tests/support/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

static int ends[2];
static int witness[2]; /* a pipe, whose reader sees when the last copy of its writer is closed */
static struct frame_fds fds;

static int set_up(void **state)
{
    (void)state;
    return socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) < 0 || pipe2(witness, O_NONBLOCK) < 0;
}

static int tear_down(void **state)
{
    char byte;

    (void)state;
    close(witness[1]);
    bool leaked = read(witness[0], &byte, 1) != 0;
    close(witness[0]);
    close(ends[0]);
    close(ends[1]);
    return leaked;
}

/* A Reply with serial 1. frame_send() would refuse so many descriptors. */
static void send_reply_with(size_t count)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fds.fd))] = {0};
    struct msghdr header = {.msg_iov = &(struct iovec){"\0\x08\x01", 3},
                            .msg_iovlen = 1,
                            .msg_control = control,
                            .msg_controllen = CMSG_SPACE(count * sizeof(int))};

    *CMSG_FIRSTHDR(&header) = (struct cmsghdr){CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    for (size_t i = 0; i < count; i++)
        memcpy(CMSG_DATA(CMSG_FIRSTHDR(&header)) + i * sizeof(int), &witness[1], sizeof(int));
    assert_int_equal(sendmsg(ends[0], &header, 0), 3);
}

static int receive(size_t cap)
{
    struct arena arena = ARENA(cap);
    void *message;
    int r = message_receive(ends[1], &wire__reply__descriptor, &arena, &message, &fds, MSG_DONTWAIT);

    arena_free(&arena);
    return r;
}

static void descriptors_arrive_exactly_and_close_on_exec(void **state)
{
    (void)state;
    for (size_t count = 0; count <= FRAME_FDS_MAX; count++) {
        send_reply_with(count);
        assert_int_equal(frame_next_has_fds(ends[1]), count > 0);
        assert_int_equal(receive(4096), 0);
        assert_int_equal(fds.count, count);
        for (size_t i = 0; i < count; i++)
            assert_int_equal(fcntl(fds.fd[i], F_GETFD), FD_CLOEXEC);
        frame_fds_close(&fds);
    }
}

static void too_many_are_refused_and_closed(void **state)
{
    (void)state;
    send_reply_with(FRAME_FDS_MAX + 1);
    assert_int_equal(receive(4096), -EBADMSG);
    send_reply_with(FRAME_KERNEL_FDS_MAX);
    assert_int_equal(receive(4096), -EBADMSG);
    assert_int_equal(fds.count, 0);
}

static void with_a_full_table_those_that_fitted_are_closed(void **state)
{
    struct rlimit before;
    int lowest_free = dup(0);

    (void)state;
    close(lowest_free);
    getrlimit(RLIMIT_NOFILE, &before);
    for (rlim_t room = 0; room < 2; room++) {
        send_reply_with(2);
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){lowest_free + room, before.rlim_max});
        int r = receive(4096);
        setrlimit(RLIMIT_NOFILE, &before);
        assert_int_equal(r, -EMFILE);
        assert_int_equal(fds.count, 0);
    }
}

static void a_message_without_an_end_stops_at_the_cap(void **state)
{
    static const char piece[FRAME_PAYLOAD_MAX];

    (void)state;
    for (int i = 0; i < 3; i++)
        assert_int_equal(frame_send(ends[0], piece, sizeof(piece), true, &(struct frame_fds){1, {witness[1]}}, 0), 0);
    assert_int_equal(receive(2 * sizeof(piece)), -EMSGSIZE);
}

static void a_peer_that_has_gone_is_an_error_and_no_signal(void **state)
{
    (void)state;
    shutdown(ends[1], SHUT_RDWR);
    assert_int_equal(frame_send(ends[0], "", 0, false, NULL, 0), -EPIPE);
}

#define ON_A_PAIR(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_A_PAIR(descriptors_arrive_exactly_and_close_on_exec),   ON_A_PAIR(too_many_are_refused_and_closed),
        ON_A_PAIR(with_a_full_table_those_that_fitted_are_closed), ON_A_PAIR(a_message_without_an_end_stops_at_the_cap),
        ON_A_PAIR(a_peer_that_has_gone_is_an_error_and_no_signal),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
