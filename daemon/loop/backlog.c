#include "daemon/loop/backlog.h"

#include "common/base/scope.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

enum {
    BYTES_MAX = 8 << 20,
    RETRY_MS = 100
};

struct backlog_message {
    STAILQ_ENTRY(backlog_message) link;
    char text[];
};

/* The socket is kept, as the kernel frees closed sockets in batches that would hold the loop up. It is not connected,
 * so that the reader can restart. */
static int open_sender(struct backlog *backlog)
{
    if (backlog->has_sender)
        return 0;
    backlog->sender = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (backlog->sender < 0)
        return -errno;
    backlog->has_sender = true;
    /* Messages count against it until they are read. */
    setsockopt(backlog->sender, SOL_SOCKET, SO_SNDBUFFORCE, &(int){BYTES_MAX}, sizeof(int));
    return 0;
}

static ssize_t send_datagram(struct backlog *backlog, const char *text)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strnlen(backlog->socket, sizeof(address.sun_path));
    int r = open_sender(backlog);

    memcpy(address.sun_path, backlog->socket, length);
    if (backlog->socket[0] == '@')
        address.sun_path[0] = '\0';
    if (r == 0 && sendto(backlog->sender, text, strlen(text), 0, (const struct sockaddr *)&address,
                         (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length)) < 0)
        return -errno;
    return r;
}

/* False when it is worth another try. Standard error is shared with others, so it cannot be made non-blocking. */
static bool dispatch(struct backlog *backlog, const char *text)
{
    if (backlog->socket) {
        ssize_t r = send_datagram(backlog, text);
        return r != -EAGAIN && r != -EMFILE && r != -ENFILE && r != -ENOMEM && r != -ENOBUFS;
    }
    return poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, 0) > 0 &&
           (write(STDERR_FILENO, text, strlen(text)) >= 0 || errno != EAGAIN);
}

static void drop_first(struct backlog *backlog)
{
    struct backlog_message *message = STAILQ_FIRST(&backlog->messages);

    STAILQ_REMOVE_HEAD(&backlog->messages, link);
    backlog->bytes -= strlen(message->text);
    free(message);
}

static void retry_later(struct backlog *backlog)
{
    if (!STAILQ_EMPTY(&backlog->messages) && !evtimer_pending(&backlog->retry, NULL))
        evtimer_add(&backlog->retry, &(struct timeval){.tv_usec = RETRY_MS * 1000L});
}

static void on_retry(evutil_socket_t fd, short what, void *argument)
{
    struct backlog *backlog = argument;

    (void)fd;
    (void)what;
    while (!STAILQ_EMPTY(&backlog->messages) && dispatch(backlog, STAILQ_FIRST(&backlog->messages)->text))
        drop_first(backlog);
    retry_later(backlog);
}

void backlog_start(struct backlog *backlog, struct event_base *events)
{
    backlog->started = true;
    STAILQ_INIT(&backlog->messages);
    evtimer_assign(&backlog->retry, events, on_retry, backlog);
}

void backlog_stop(struct backlog *backlog)
{
    if (!backlog->started)
        return;
    on_retry(-1, 0, backlog);
    event_del(&backlog->retry);
    while (!STAILQ_EMPTY(&backlog->messages))
        drop_first(backlog);
    if (backlog->has_sender)
        scope_close(&backlog->sender);
    backlog->started = backlog->has_sender = false;
}

bool backlog_send(struct backlog *backlog, const char *text)
{
    size_t length = strlen(text);

    if (STAILQ_EMPTY(&backlog->messages) && dispatch(backlog, text))
        return true;
    if (!backlog->started || backlog->bytes + length > BYTES_MAX)
        return false;
    struct backlog_message *message = malloc(sizeof(*message) + length + 1);
    if (!message)
        return false;
    memcpy(message->text, text, length + 1);
    STAILQ_INSERT_TAIL(&backlog->messages, message, link);
    backlog->bytes += length;
    retry_later(backlog);
    return true;
}
