#include "proto/frame.h"

#include <assert.h>
#include <errno.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    FLAG_MORE = 1
};

union control {
    struct cmsghdr aligned;
    char bytes[CMSG_SPACE(sizeof(int) * FRAME_KERNEL_FDS_MAX)];
};

int frame_send(int socket, const void *payload, size_t size, bool more, const struct frame_fds *fds, int flags)
{
    uint8_t frame_flags = more ? FLAG_MORE : 0;
    struct iovec parts[] = {{&frame_flags, 1}, {(void *)payload, size}};
    struct msghdr header = {.msg_iov = parts, .msg_iovlen = 2};
    union control control;

    if (size > FRAME_PAYLOAD_MAX || (fds && fds->count > FRAME_FDS_MAX))
        return -EMSGSIZE;
    if (fds && fds->count > 0) {
        size_t bytes = sizeof(int) * fds->count;
        header.msg_control = control.bytes;
        header.msg_controllen = CMSG_SPACE(bytes);
        memset(control.bytes, 0, header.msg_controllen);
        control.aligned.cmsg_level = SOL_SOCKET;
        control.aligned.cmsg_type = SCM_RIGHTS;
        control.aligned.cmsg_len = CMSG_LEN(bytes);
        memcpy(CMSG_DATA(&control.aligned), fds->fd, bytes);
    }
    while (sendmsg(socket, &header, flags | MSG_NOSIGNAL) < 0)
        if (errno != EINTR)
            return -errno;
    return 0;
}

static void collect_fds(struct msghdr *header, struct frame_fds *fds)
{
    for (struct cmsghdr *item = CMSG_FIRSTHDR(header); item; item = CMSG_NXTHDR(header, item)) {
        if (item->cmsg_level != SOL_SOCKET || item->cmsg_type != SCM_RIGHTS)
            continue;
        /* The kernel delivers at most one such item, of at most FRAME_KERNEL_FDS_MAX. */
        fds->count = (item->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds->fd, CMSG_DATA(item), fds->count * sizeof(int));
    }
}

ssize_t frame_receive(int socket, void *payload, size_t capacity, bool *more, struct frame_fds *fds, int flags)
{
    uint8_t frame_flags = 0;
    struct iovec parts[] = {{&frame_flags, 1}, {payload, capacity}};
    union control control;
    struct msghdr header = {
        .msg_iov = parts, .msg_iovlen = 2, .msg_control = control.bytes, .msg_controllen = sizeof(control)};
    ssize_t size;

    fds->count = 0;
    while ((size = recvmsg(socket, &header, flags | MSG_CMSG_CLOEXEC)) < 0)
        if (errno != EINTR)
            return -errno;
    collect_fds(&header, fds);
    if (size == 0)
        return -ECONNRESET;
    if (header.msg_flags & MSG_TRUNC)
        return -EMSGSIZE;
    if (header.msg_flags & MSG_CTRUNC)
        return -EMFILE;
    if ((frame_flags & ~FLAG_MORE) || fds->count > FRAME_FDS_MAX)
        return -EBADMSG;
    *more = frame_flags & FLAG_MORE;
    return size - 1;
}

bool frame_next_has_fds(int socket)
{
    struct msghdr header = {0};

    return recvmsg(socket, &header, MSG_PEEK | MSG_DONTWAIT) >= 0 && (header.msg_flags & MSG_CTRUNC);
}

/* An empty datagram looks like the end of the stream, unless the kernel has its sender's credentials to give with it.
 */
bool frame_any_unread(int socket)
{
    int on = 1;

    return setsockopt(socket, SOL_SOCKET, SO_PASSCRED, &on, sizeof(on)) < 0 || frame_next_has_fds(socket);
}

int frame_fds_add(struct frame_fds *fds, int fd)
{
    assert(fds->count < FRAME_FDS_MAX);
    if (fd < 0)
        return fd;
    fds->fd[fds->count++] = fd;
    return 0;
}

void frame_fds_close(struct frame_fds *fds)
{
    for (size_t i = 0; i < fds->count; i++)
        if (fds->fd[i] >= 0)
            close(fds->fd[i]);
    fds->count = 0;
}
