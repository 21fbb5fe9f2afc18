#include "daemon/ipc/listener.h"

#include "common/base/deadline.h"
#include "common/base/scope.h"
#include "proto/gpuvalet.pb-c.h"
#include "proto/message.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

enum {
    PAUSE_MS = 100,
    CHECK_EVERY = 64,  /* connections */
    FLOOD_CHECKS = 16, /* checks in a row that find more connections waiting */
    FLOOD_MS = 1000,
    FLOOD_BACKLOG = 1,
    TURN_AWAY_MS = 1000,
};

static void on_pause_over(void *context)
{
    struct listener *listener = context;

    event_add(&listener->connecting.event, NULL);
}

static void on_flood_over(void *context)
{
    const struct listener *listener = context;

    listen(listener->socket, SOMAXCONN);
}

/* A connection's user is not known until it is accepted, and a flooder keeps the kernel's queue full. With a short
 * queue the flooder waits in connect() like everybody else, and has no more places than it has threads. */
static void watch_for_flood(struct listener *listener)
{
    if (++listener->accepted % CHECK_EVERY)
        return;

    bool more_wait = poll(&(struct pollfd){.fd = listener->socket, .events = POLLIN}, 1, 0) == 1;
    listener->busy_checks = more_wait ? listener->busy_checks + 1 : 0;
    if (listener->busy_checks >= FLOOD_CHECKS || (more_wait && timer_is_set(&listener->flood_over))) {
        listen(listener->socket, FLOOD_BACKLOG);
        timer_set_in(listener->loop, &listener->flood_over, FLOOD_MS, on_flood_over, listener);
    }
}

static void on_connecting(void *context)
{
    struct listener *listener = context;
    int fd = accept4(listener->socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (fd >= 0) {
        watch_for_flood(listener);
        listener->on_accept(listener->context, fd);
    } else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS) {
        /* The socket stays readable, so going on would spin. */
        loop_source_stop(&listener->connecting);
        timer_set_in(listener->loop, &listener->pause, PAUSE_MS, on_pause_over, listener);
    }
}

static int remove_stale_socket(const struct sockaddr_un *address, struct error *error)
{
    AUTO_CLOSE int probe = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct stat file;

    if (lstat(address->sun_path, &file) < 0)
        return 0;
    if (!S_ISSOCK(file.st_mode))
        return error_set(error, -EEXIST, "%s is in the way and is no socket: move it, or give --socket",
                         address->sun_path);
    if (probe < 0 || connect(probe, (const struct sockaddr *)address, sizeof(*address)) == 0 || errno != ECONNREFUSED)
        return error_set(
            error, -EBUSY,
            "something already listens on %s: stop it (`systemctl stop gpuvalet.socket`), or give --socket",
            address->sun_path);
    unlink(address->sun_path);
    return 0;
}

static int bind_own(const char *path, struct error *error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    if (strlen(path) >= sizeof(address.sun_path))
        return error_set(error, -ENAMETOOLONG, "the socket's path %s is longer than %zu bytes: choose a shorter one",
                         path, sizeof(address.sun_path) - 1);
    TEXT_FORMAT(address.sun_path, "%s", path);
    int r = remove_stale_socket(&address, error);
    if (r < 0)
        return r;
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    mode_t mask = umask(0111);
    r = fd < 0 || bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0 ? -errno
                                                                                                                : 0;
    umask(mask);
    return r < 0 ? error_set(error, r, "cannot listen on %s: %m. Run as root, or give --socket", path) : fd_take(&fd);
}

static int take_activated(int count, struct error *error)
{
    if (count != 1 || sd_is_socket(SD_LISTEN_FDS_START, AF_UNIX, SOCK_SEQPACKET, 1) <= 0)
        return error_set(error, -EINVAL,
                         "gpuvalet.socket must have exactly one ListenSequentialPacket= and no other socket");
    return SD_LISTEN_FDS_START;
}

int listener_open(struct listener *listener, struct loop *loop, const char *path, struct error *error)
{
    int activated = sd_listen_fds(1);
    int fd = activated > 0 ? take_activated(activated, error) : bind_own(path, error);
    int off = 0;

    if (fd < 0)
        return fd;
    *listener = (struct listener){.loop = loop, .path = path, .socket = fd, .own = activated <= 0};
    fcntl(fd, F_SETFL, O_NONBLOCK);
    /* From Linux 6.16 the kernel can refuse descriptors for us; before it, see closer.h. */
    setsockopt(fd, SOL_SOCKET, SO_PASSRIGHTS, &off, sizeof(off));
    on_flood_over(listener); /* the last daemon may have died during a flood */
    return 0;
}

static void remove_failure_file(const struct listener *listener, char path[PATH_MAX])
{
    text_format(path, PATH_MAX, "%s" WIRE_FAILURE_SUFFIX, listener->path);
    unlink(path);
}

void listener_start(struct listener *listener, void (*on_accept)(void *context, int fd), void *context)
{
    char path[PATH_MAX];

    remove_failure_file(listener, path);
    listener->on_accept = on_accept;
    listener->context = context;
    loop_source_assign(listener->loop, &listener->connecting, listener->socket, EV_READ | EV_PERSIST, on_connecting,
                       listener);
    event_add(&listener->connecting.event, NULL);
}

static void turn_away(bool with_message)
{
    static char message[] = "gpuvaletd cannot start: an admin finds the reason in `systemctl status gpuvalet`";
    Wire__Error refusal = WIRE__ERROR__INIT;
    Wire__Reply reply = WIRE__REPLY__INIT;
    struct pollfd connecting = {.fd = SD_LISTEN_FDS_START, .events = POLLIN};
    uint64_t deadline = deadline_after(TURN_AWAY_MS);

    refusal.code = WIRE__ERROR__CODE__UNAVAILABLE;
    refusal.message = message;
    reply.error = &refusal;
    fcntl(connecting.fd, F_SETFL, O_NONBLOCK);
    for (int left; (left = deadline_left(deadline)) > 0 && poll(&connecting, 1, left) > 0;) {
        AUTO_CLOSE int fd = accept4(connecting.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

        if (fd >= 0 && with_message)
            message_send(fd, &reply.base, NULL);
    }
}

void listener_report_failure(const struct listener *listener, const char *failure)
{
    char path[PATH_MAX];

    if (listener->loop && !listener->on_accept) {
        remove_failure_file(listener, path);
        AUTO_CLOSE int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
        if (file >= 0)
            dprintf(file, "%s\n", failure);
    }
    /* A client that is turned away with no message reads that file. */
    if (listener->loop ? !listener->own : sd_listen_fds(0) == 1)
        turn_away(!listener->loop);
}

void listener_close(struct listener *listener)
{
    if (!listener->loop)
        return;
    if (listener->own)
        unlink(listener->path);
    timer_stop(&listener->pause);
    timer_stop(&listener->flood_over);
    loop_source_stop(&listener->connecting);
    close(listener->socket);
}
