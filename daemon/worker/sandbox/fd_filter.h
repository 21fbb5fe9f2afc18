/* Keeps dangerous descriptors out of the worker. A client can make close() on a descriptor outlast SIGKILL, as with a
 * file of its own FUSE mount, and a worker that cannot exit keeps its GPU. So a request that carries descriptors is
 * read by a separate filter process, which holds nothing of the GPU and passes on only memfds and dma-bufs. */
#pragma once

#include "common/base/error.h"

/* Forks the filter process, and returns a socket to it. Call it before any device is opened. */
int fd_filter_start(int client, struct error *error);

/* Tells the filter process to read the client's next request, which then arrives on `fd_filter` as one frame. */
int fd_filter_ask(int fd_filter);

/* The filter process's loop. It returns when the worker has closed its end. */
void fd_filter_run(int client, int worker);
