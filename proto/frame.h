/* Frames are the datagrams of a SOCK_SEQPACKET socket: one byte of flags, then a piece of a message, and perhaps
 * descriptors. This is the only code that handles ancillary data. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#define WIRE_VERSION 1
#define WIRE_DEFAULT_SOCKET "/run/gpuvalet/socket"

/* Appended to the socket's path, this names the file in which a daemon that could not start has left the reason. */
#define WIRE_FAILURE_SUFFIX ".failure"

/* With a Kubernetes namespace's name appended, the user to whom its pods are booked. */
#define WIRE_NAMESPACE_PREFIX "namespace:"

enum {
    FRAME_PAYLOAD_MAX = 16384,
    FRAME_REQUEST_MAX = 4096, /* a request is always one frame */
    FRAME_FDS_MAX = 8,
    FRAME_KERNEL_FDS_MAX = 253,

    WIRE_JOB_COMMAND_MAX = 1 << 20, /* a detached job's command and environment */
    WIRE_JOB_TEXT_MAX = 1000,       /* each string of a Submit */
};

struct frame_fds {
    size_t count;
    int fd[FRAME_KERNEL_FDS_MAX]; /* room for all that can arrive, so that the kernel never closes one for us */
};

/* `more` says that the message goes on in the next frame. `fds` may be NULL. `flags` are sendmsg's. */
int frame_send(int socket, const void *payload, size_t size, bool more, const struct frame_fds *fds, int flags);

/* Returns the payload's size; -ECONNRESET at the end of the stream, -EMSGSIZE for too long a frame, -EBADMSG for
 * unknown flags or too many descriptors, -EMFILE when some did not fit. Whatever it returns, the caller owns `fds`. */
ssize_t frame_receive(int socket, void *payload, size_t capacity, bool *more, struct frame_fds *fds, int flags);

/* These peek, so that no descriptor enters this process. */
bool frame_next_has_fds(int socket);
bool frame_any_unread(int socket); /* for a socket that has been shut down */

/* Takes over a descriptor to send. A negative `fd` is an error, and is returned. */
int frame_fds_add(struct frame_fds *fds, int fd);

void frame_fds_close(struct frame_fds *fds);
