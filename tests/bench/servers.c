/* bench-server echo|polled|stored|sink: the least that a server can do, on the socket that is its standard input.
 * `polled` waits in epoll, as a server of many clients must. `stored` also writes two records to its standard output
 * before each reply, as a grant must. */
#include "common/base/scope.h"
#include "tests/bench/rounds.h"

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

int main(int argc, char **argv)
{
    const char *mode = argc == 2 ? argv[1] : "";

    if (strcmp(mode, "echo") == 0)
        echo(false, 0);
    if (strcmp(mode, "polled") == 0)
        echo(true, 0);
    if (strcmp(mode, "stored") == 0)
        echo(true, 2);
    if (strcmp(mode, "sink") != 0)
        errx(64, "usage: bench-server echo|polled|stored|sink");
    for (;;)
        must(recv(STDIN_FILENO, bytes, sizeof(bytes), 0), "receive a datagram");
}
