/* bench-server echo|polled|stored|crowd|sink: the least that a server can do, on the socket that is its standard input.
 * `polled` waits in epoll, as a server of many clients must. `stored` also writes two records to its standard output
 * before each reply, as a grant must. `crowd` has many clients at once, and tells each that its lease is active. */
#include "common/base/scope.h"
#include "proto/gpuvalet.pb-c.h"
#include "tests/bench/rounds.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    RECORD_SIZE = 256
};

static char bytes[1 << 16];

static bool answer(int client, int records)
{
    ssize_t size = recv(client, bytes, sizeof(bytes), 0);

    for (int i = 0; i < records; i++)
        must(pwrite(STDOUT_FILENO, bytes, RECORD_SIZE, (off_t)i * RECORD_SIZE), "store a record");
    return size > 0 && send(client, bytes, size, MSG_NOSIGNAL) == size;
}

static _Noreturn void echo(bool polled, int records)
{
    for (;;) {
        AUTO_CLOSE int client = (int)must(accept(STDIN_FILENO, NULL, NULL), "accept a client");
        AUTO_CLOSE int poller = (int)must(epoll_create1(0), "make an epoll");
        struct epoll_event event = {.events = EPOLLIN};

        if (polled)
            must(epoll_ctl(poller, EPOLL_CTL_ADD, client, &event), "watch the client");
        do
            if (polled)
                epoll_wait(poller, &event, 1, -1);
        while (answer(client, records));
    }
}

/* A frame begins with a byte of flags. */
static size_t pack_grant(uint8_t *frame)
{
    Wire__Lease lease = WIRE__LEASE__INIT;
    Wire__Reply reply = WIRE__REPLY__INIT;

    lease.state = WIRE__LEASE__STATE__ACTIVE;
    reply.serial = 1;
    reply.n_leases = 1;
    reply.leases = (Wire__Lease *[]){&lease};
    frame[0] = 0;
    return 1 + wire__reply__pack(&reply, frame + 1);
}

static void watch(int poller, int fd)
{
    must(epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}}), "watch a socket");
}

/* With the shortest queue of connections, as the daemon has in a flood. */
static _Noreturn void serve_crowd(void)
{
    uint8_t grant[RECORD_SIZE];
    size_t size = pack_grant(grant);
    int poller = (int)must(epoll_create1(0), "make an epoll");

    must(listen(STDIN_FILENO, 1), "shorten the queue");
    watch(poller, STDIN_FILENO);
    for (struct epoll_event event; epoll_wait(poller, &event, 1, -1) == 1;) {
        bool is_new = event.data.fd == STDIN_FILENO;
        int client = is_new ? (int)must(accept(STDIN_FILENO, NULL, NULL), "accept a client") : event.data.fd;
        ssize_t got = recv(client, bytes, sizeof(bytes), MSG_DONTWAIT);

        if (got > 0)
            send(client, grant, size, MSG_NOSIGNAL);
        if (got == 0 || (got < 0 && errno != EAGAIN))
            close(client);
        else if (is_new)
            watch(poller, client);
    }
    err(1, "cannot wait for clients");
}

int main(int argc, char **argv)
{
    const char *mode = argc == 2 ? argv[1] : "";

    if (strcmp(mode, "echo") == 0)
        echo(false, 0);
    if (strcmp(mode, "polled") == 0)
        echo(true, 0);
    if (strcmp(mode, "stored") == 0)
        echo(true, 2);
    if (strcmp(mode, "crowd") == 0)
        serve_crowd();
    if (strcmp(mode, "sink") != 0)
        errx(64, "usage: bench-server echo|polled|stored|crowd|sink");
    for (;;)
        must(recv(STDIN_FILENO, bytes, sizeof(bytes), 0), "receive a datagram");
}
