#include "daemon/ipc/closer.h"

#include "daemon/host/process/spawn.h"
#include "proto/frame.h"

#include <sys/socket.h>
#include <unistd.h>

enum {
    GATHER_MS = 50
};

void closer_flush(struct closer *closer)
{
    if (closer->count)
        close_in_child(*closer->cgroup, closer->fds, closer->count);
    closer->count = 0;
    timer_stop(&closer->due);
}

static void on_due(void *closer)
{
    closer_flush(closer);
}

void closer_close(struct closer *closer, int socket)
{
    shutdown(socket, SHUT_RDWR);
    if (!frame_any_unread(socket)) {
        close(socket);
        return;
    }
    if (closer->count == CLOSER_BATCH)
        closer_flush(closer);
    if (closer->count == 0)
        timer_set_in(closer->loop, &closer->due, GATHER_MS, on_due, closer);
    closer->fds[closer->count++] = socket;
}
