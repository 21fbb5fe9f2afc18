/* A client's requests for memory: buffers that the worker allocates and zeroes, memory that the client brings, and VRAM
 * that it maps on its other GPUs. The worker never reads or writes imported memory. */
#pragma once

#include "daemon/worker/server/client.h"

/* Adds the buffer's dma-buf to `fds`, which the caller closes. */
int client_allocate_buffer(struct client *client, const Worker__Allocate *request, Worker__Buffer *reply,
                           struct frame_fds *fds, struct error *error);
int client_export_buffer(struct client *client, uint64_t id, struct frame_fds *fds, struct error *error);
int client_free_buffer(struct client *client, uint64_t id, bool keep_address, struct error *error);

/* The caller keeps `fd`. */
int client_import_buffer(struct client *client, int fd, Worker__Buffer *reply, struct error *error);
int client_share_buffer(struct client *client, const Worker__Share *request, struct error *error);

/* Zeroed. The caller has reserved it, counts it, and frees `memory` after a failure too. */
int client_allocate_vram(struct client *client, struct memory *memory, struct kfd_gpu *gpu, uint64_t size,
                         struct error *error);
