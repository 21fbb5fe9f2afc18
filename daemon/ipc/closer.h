/* Closes connections without waiting. A connection with unread messages may hold a descriptor that its client sent,
 * whose last close can take as long as that client likes. Such connections are gathered, and closed by a child. */
#pragma once

#include "daemon/loop/loop.h"

enum {
    CLOSER_BATCH = 128
};

struct closer {
    struct loop *loop;
    const int *cgroup; /* for the child */
    struct timer due;
    size_t count;
    int fds[CLOSER_BATCH + 1]; /* close_in_child needs the last */
};

void closer_close(struct closer *closer, int socket);
void closer_flush(struct closer *closer);
