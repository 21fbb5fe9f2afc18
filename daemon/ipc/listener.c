#include "daemon/ipc/listener.h"

#include "common/base/clock.h"
#include "common/base/scope.h"
#include "daemon/ipc/connection.h"
#include "proto/message.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>

enum {
    PAUSE_MS = 100,
    LOOK_EVERY = 64,  /* connections */
    FLOOD_LOOKS = 16, /* in a row that find more waiting */
    FLOOD_MS = 1000,
    FLOOD_BACKLOG = 1,
    TURN_AWAY_MS = 1000,
};

struct listener {
    bool started;
    struct event connecting, pause, flood_over;
    unsigned accepted, looks;
    bool own;
};

static void on_pause_over(evutil_socket_t fd, short what, void *server)
{
    (void)fd;
    (void)what;
    listener_start(server);
}

static void on_flood_over(evutil_socket_t fd, short what, void *argument)
{
    const struct listener *listener = argument;

    (void)fd;
    (void)what;
    listen(event_get_fd(&listener->connecting), SOMAXCONN);
}

/* Nobody's turn is known until they are accepted, and a flooder keeps the kernel's queue full. With a short queue it
 * waits in connect() like everybody else, and has no more places than it has threads. */
static void watch_for_flood(struct server *server, int socket)
{
    struct listener *listener = server->listener;

    if (++listener->accepted % LOOK_EVERY)
        return;
    bool more_wait = poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, 0) == 1;
    listener->looks = more_wait ? listener->looks + 1 : 0;
    if (listener->looks >= FLOOD_LOOKS || (more_wait && evtimer_pending(&listener->flood_over, NULL))) {
        listen(socket, FLOOD_BACKLOG);
        server_wake(server);
        timer_set(server, &listener->flood_over, server->policy.now + FLOOD_MS);
    }
}

static void on_connecting(evutil_socket_t socket, short what, void *argument)
{
    struct server *server = argument;
    int fd = accept4(socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    (void)what;
    if (fd >= 0) {
        watch_for_flood(server, socket);
        peer_accept(server, fd);
    } else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS) {
        /* The socket stays readable, so going on would spin. */
        server_wake(server);
        event_del(&server->listener->connecting);
        timer_set(server, &server->listener->pause, server->policy.now + PAUSE_MS);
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

int listener_open(struct server *server, struct error *error)
{
    int activated = sd_listen_fds(1);
    AUTO_CLOSE int fd = activated > 0 ? take_activated(activated, error) : bind_own(server->options.socket_path, error);
    int off = 0;

    if (fd < 0)
        return fd;
    server->listener = calloc(1, sizeof(*server->listener));
    if (!server->listener)
        return error_set(error, -ENOMEM, "out of memory");
    server->listener->own = activated <= 0;
    fcntl(fd, F_SETFL, O_NONBLOCK);
    /* From Linux 6.16 the kernel can refuse descriptors for us; before it, see closer.h. */
    setsockopt(fd, SOL_SOCKET, SO_PASSRIGHTS, &off, sizeof(off));
    event_assign(&server->listener->connecting, server->events, fd_take(&fd), EV_READ | EV_PERSIST, on_connecting,
                 server);
    evtimer_assign(&server->listener->pause, server->events, on_pause_over, server);
    evtimer_assign(&server->listener->flood_over, server->events, on_flood_over, server->listener);
    on_flood_over(-1, 0, server->listener); /* the last daemon may have died in one */
    return 0;
}

void listener_leave_word(const struct server *server, const char *failure)
{
    char path[PATH_MAX];

    if (!server->listener || server->listener->started)
        return;
    TEXT_FORMAT(path, "%s" WIRE_FAILURE_SUFFIX, server->options.socket_path);
    unlink(path);
    AUTO_CLOSE int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (file >= 0)
        dprintf(file, "%s\n", failure);
}

void listener_start(struct server *server)
{
    char path[PATH_MAX];

    TEXT_FORMAT(path, "%s" WIRE_FAILURE_SUFFIX, server->options.socket_path);
    unlink(path);
    server->listener->started = true;
    event_add(&server->listener->connecting, NULL);
}

void listener_turn_away(const struct server *server)
{
    static char message[] = "gpuvaletd cannot start: an admin finds the reason in `systemctl status gpuvalet`";
    Wire__Error refusal = WIRE__ERROR__INIT;
    Wire__Reply reply = WIRE__REPLY__INIT;
    struct pollfd connecting = {.fd = SD_LISTEN_FDS_START, .events = POLLIN};
    uint64_t end = monotonic_ms() + TURN_AWAY_MS;

    if (server->listener ? server->listener->own : sd_listen_fds(0) != 1)
        return;
    refusal.code = WIRE__ERROR__CODE__UNAVAILABLE;
    refusal.message = message;
    reply.error = &refusal;
    fcntl(connecting.fd, F_SETFL, O_NONBLOCK);
    for (uint64_t now; (now = monotonic_ms()) < end && poll(&connecting, 1, (int)(end - now)) > 0;) {
        AUTO_CLOSE int fd = accept4(connecting.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0 && !server->listener) /* else it has left word of the cause */
            message_send(fd, &reply.base, NULL);
    }
}

void listener_close(struct server *server)
{
    struct listener *listener = server->listener;

    if (!listener)
        return;
    if (listener->own)
        unlink(server->options.socket_path);
    event_del(&listener->pause);
    event_del(&listener->flood_over);
    event_del(&listener->connecting);
    close(event_get_fd(&listener->connecting));
    free(listener);
    server->listener = NULL;
}
