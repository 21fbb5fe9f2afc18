#include "daemon/ipc/closer.h"

#include "common/base/scope.h"
#include "daemon/host/process/spawn.h"
#include "proto/frame.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

enum {
    BATCH = 128,
    GATHER_MS = 50,
    HELPERS_START_MS = 200
};

struct closer {
    struct event due;
    size_t count;
    int fds[BATCH + 1]; /* with room for the pipe */
};

/* The child must have the last copies: it waits for the daemon's to go, and for those of helpers just forked. */
static _Noreturn void exit_with_them(int daemon_is_done)
{
    poll(&(struct pollfd){.fd = daemon_is_done, .events = POLLIN}, 1, -1);
    poll(NULL, 0, HELPERS_START_MS);
    _exit(0);
}

static void close_batch(struct server *server)
{
    struct closer *closer = server->closer;
    int ends[2] = {-1, -1};

    if (pipe2(ends, O_CLOEXEC) == 0) {
        closer->fds[closer->count++] = ends[0];
        if (spawn(server->tasks_cgroup, closer->fds, closer->count) == 0)
            exit_with_them(ends[0]);
    }
    while (closer->count)
        close(closer->fds[--closer->count]);
    scope_close(&ends[1]);
}

static void on_due(evutil_socket_t fd, short what, void *server)
{
    (void)fd;
    (void)what;
    close_batch(server);
}

void close_connection(struct server *server, int fd)
{
    shutdown(fd, SHUT_RDWR);
    if (!frame_any_unread(fd) || (!server->closer && !(server->closer = calloc(1, sizeof(*server->closer))))) {
        close(fd);
        return;
    }
    struct closer *closer = server->closer;
    if (!event_initialized(&closer->due))
        evtimer_assign(&closer->due, server->events, on_due, server);
    if (closer->count == BATCH)
        close_batch(server);
    if (closer->count == 0)
        evtimer_add(&closer->due, &(struct timeval){.tv_usec = GATHER_MS * 1000L});
    closer->fds[closer->count++] = fd;
}

void closer_free(struct server *server)
{
    if (server->closer && server->closer->count)
        close_batch(server);
    if (server->closer)
        event_del(&server->closer->due);
    free(server->closer);
}
