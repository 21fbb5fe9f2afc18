#include "client/ipc/reconnect.h"

#include "common/base/scope.h"

#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/timerfd.h>

enum {
    FIRST_PAUSE_MS = 20
};

int reconnect_init(struct reconnect *reconnect)
{
    *reconnect = (struct reconnect){.connection = CONNECTION_INIT, .timer = -1, .pause_ms = FIRST_PAUSE_MS};
    if ((reconnect->poller = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (reconnect->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) < 0 ||
        epoll_ctl(reconnect->poller, EPOLL_CTL_ADD, reconnect->timer, &(struct epoll_event){.events = EPOLLIN}) < 0)
        return client_fail(-errno, "cannot make a connection's descriptors: %m");
    reconnect->path = strdup(connection_default_path());
    return reconnect->path ? 0 : client_fail_memory();
}

void reconnect_free(struct reconnect *reconnect)
{
    connection_close(&reconnect->connection);
    scope_close(&reconnect->poller);
    scope_close(&reconnect->timer);
    free(reconnect->path);
}

int reconnect_watch(struct reconnect *reconnect)
{
    struct epoll_event readable = {.events = EPOLLIN};

    if (epoll_ctl(reconnect->poller, EPOLL_CTL_ADD, reconnect->connection.socket, &readable) < 0)
        return client_fail(-errno, "cannot watch the connection to gpuvaletd: %m");
    return 0;
}

void reconnect_stop(struct reconnect *reconnect)
{
    /* Closing alone would leave the socket in the epoll while a forked child has a copy. */
    if (reconnect->connection.socket >= 0)
        (void)epoll_ctl(reconnect->poller, EPOLL_CTL_DEL, reconnect->connection.socket, NULL);
    connection_close(&reconnect->connection);
    reconnect_set_timer(reconnect, 0);
}

void reconnect_later(struct reconnect *reconnect)
{
    reconnect_stop(reconnect);
    reconnect_set_timer(reconnect, reconnect->pause_ms);
    reconnect->pause_ms = MIN(reconnect->pause_ms * 2, RECONNECT_LONGEST_PAUSE_MS);
}

int reconnect_attempt(struct reconnect *reconnect)
{
    int r = connection_connect(&reconnect->connection, reconnect->path, DEADLINE_NOW);

    if (r == 0)
        r = reconnect_watch(reconnect);
    return r < 0 ? r : connection_send_hello(&reconnect->connection);
}

void reconnect_succeeded(struct reconnect *reconnect)
{
    reconnect->pause_ms = FIRST_PAUSE_MS;
}

void reconnect_set_timer(struct reconnect *reconnect, unsigned milliseconds)
{
    struct itimerspec when = {.it_value = {.tv_sec = milliseconds / 1000, .tv_nsec = milliseconds % 1000 * 1000000L}};

    (void)timerfd_settime(reconnect->timer, 0, &when, NULL);
}

bool reconnect_timer_has_fired(const struct reconnect *reconnect)
{
    uint64_t expirations;

    return read(reconnect->timer, &expirations, sizeof(expirations)) > 0;
}
