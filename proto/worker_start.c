#include "proto/worker_start.h"

#include <errno.h>
#include <limits.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    ERRNO_MAX = 4095
};

_Static_assert(sizeof(struct worker_start_reply) <= PIPE_BUF, "a reply must arrive in one piece");

int worker_start_send(int socket, const struct worker_start *start)
{
    return send(socket, start, sizeof(*start), MSG_NOSIGNAL | MSG_DONTWAIT) < 0 ? -errno : 0;
}

int worker_start_receive(struct worker_start *start, struct error *error)
{
    if (recv(WORKER_SOCKET_FD, start, sizeof(*start), MSG_DONTWAIT | MSG_TRUNC) != sizeof(*start) ||
        start->mode > WORKER_SCRUB || start->command >= SCRUB_COMMANDS || start->gpu_count == 0 ||
        start->gpu_count > WORKER_START_GPUS_MAX)
        return error_set(error, -EPROTO, "the worker's start message is missing or malformed");
    return 0;
}

void worker_reply_send(int fd, int result, const struct scrub_counts *found, const struct error *error)
{
    struct worker_start_reply reply = {.result = result};

    if (found)
        reply.found = *found;
    if (result < 0)
        TEXT_FORMAT(reply.error.text, "%s", error->text);
    /* It fails only if the daemon has gone. */
    ssize_t ignored = write(fd, &reply, sizeof(reply));
    (void)ignored;
}

int worker_reply_receive(int fd, struct scrub_counts *found, struct error *error)
{
    struct worker_start_reply reply;
    ssize_t size = read(fd, &reply, sizeof(reply));

    if (size < 0)
        return error_set(error, -errno, "cannot read the worker's reply: %m");
    if (size == 0)
        return error_set(error, -ECHILD, "the worker ended without a reply");
    if (size != sizeof(reply) || reply.result > 0 || reply.result < -ERRNO_MAX)
        return error_set(error, -EPROTONOSUPPORT, WORKER_OTHER_VERSION);
    if (reply.result < 0)
        return error_set(error, (int)reply.result, "%.*s", (int)sizeof(reply.error.text), reply.error.text);
    if (found)
        *found = reply.found;
    return 0;
}
