/* Keeps strange descriptors out of the worker. A client can make the closing of one outlast SIGKILL, as with a file of
 * its own FUSE mount, and a worker that cannot exit keeps its GPU. So a request that carries any is read by another
 * process, which holds nothing of the GPU, and which passes on only memfds and dma-bufs. */
#pragma once

#include "common/base/error.h"

/* Forks that process, and returns a socket to it. Call it before any device is opened. */
int screen_start(int client, struct error *error);

/* Has the client's next request read. It then arrives on `screen` as one frame. */
int screen_ask(int screen);

/* That process's work, until the worker has closed its end. */
void screen_run(int client, int worker);
