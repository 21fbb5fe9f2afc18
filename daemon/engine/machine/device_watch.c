#include "daemon/engine/machine/device_watch.h"

#include "common/base/scope.h"
#include "daemon/engine/machine/discovery.h"
#include "daemon/loop/log.h"
#include "daemon/state/device.h"
#include "daemon/state/lease.h"

#include <linux/netlink.h>
#include <stdalign.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/socket.h>

enum {
    UEVENT_BURST_MS = 100,
    KERNEL_UEVENTS = 1,
    READS_PER_WAKE = 64
};

struct device_watch {
    struct event uevents, opens, refresh;
    int nodes_watch; /* -1 while nobody waits */
};

void device_watch_refresh_in(struct server *server, uint64_t delay_ms)
{
    timer_set(server, &server->device_watch->refresh, server->policy.now + delay_ms);
}

static void on_refresh(evutil_socket_t fd, short what, void *server)
{
    (void)fd;
    (void)what;
    server_wake(server);
    refresh_start(server);
    server_settle(server);
}

/* Those that udevadm makes up, for us among others, say nothing new. */
static bool uevent_matters(const char *fields, size_t size)
{
    bool ours = false;

    for (const char *field = fields; field < fields + size; field += strlen(field) + 1) {
        if (strncmp(field, "SYNTH_UUID=", strlen("SYNTH_UUID=")) == 0 || strcmp(field, "ACTION=change") == 0)
            return false;
        ours |= strcmp(field, "SUBSYSTEM=drm") == 0 || strcmp(field, "SUBSYSTEM=kfd") == 0 ||
                strncmp(field, "PCI_ID=1002:", strlen("PCI_ID=1002:")) == 0;
    }
    return ours;
}

static void on_uevents(evutil_socket_t fd, short what, void *server)
{
    (void)what;
    server_wake(server);
    for (int i = 0; i < READS_PER_WAKE; i++) {
        char fields[4096];
        ssize_t size = recv(fd, fields, sizeof(fields) - 1, MSG_DONTWAIT);
        if (size < 0 && errno != ENOBUFS)
            return;
        fields[size < 0 ? 0 : size] = '\0';
        if (size < 0 || uevent_matters(fields, (size_t)size)) /* one that was lost may have mattered */
            device_watch_refresh_in(server, UEVENT_BURST_MS);
    }
}

static bool awaits_opens(const struct policy_device *device)
{
    return device->step == STEP_WATCHING || (device->lease && lease_is_user_wide(device->lease));
}

/* `name` is NULL when events were lost. */
static void node_was_used(struct server *server, const char *name)
{
    bool render = name && strncmp(name, "renderD", strlen("renderD")) == 0;
    unsigned long minor = render ? strtoul(name + strlen("renderD"), NULL, 10) : 0;

    FOR_EACH_DEVICE(slot, &server->policy.listed) {
        struct station *station = server->stations[slot];
        if (!awaits_opens(station->device) || (render && station->render_minor != minor))
            continue;
        if (station->device->lease)
            tenancy_look_soon(tenancy_of(station->device->lease));
        else
            station_scan_soon(station);
    }
}

static void on_opens(evutil_socket_t fd, short what, void *server)
{
    alignas(struct inotify_event) char events[4096];
    ssize_t size = read(fd, events, sizeof(events));

    (void)what;
    server_wake(server);
    for (ssize_t at = 0; at < size;) {
        const struct inotify_event *event = (const struct inotify_event *)(events + at);
        if ((event->len && !(event->mask & IN_ISDIR)) || (event->mask & IN_Q_OVERFLOW))
            node_was_used(server, event->len ? event->name : NULL);
        at += (ssize_t)(sizeof(*event) + event->len);
    }
}

static void stop_watching_nodes(struct device_watch *watch)
{
    if (watch->nodes_watch >= 0)
        inotify_rm_watch(event_get_fd(&watch->opens), watch->nodes_watch);
    watch->nodes_watch = -1;
}

void device_watch_update(struct server *server)
{
    struct device_watch *watch = server->device_watch;
    bool wanted = false;

    if (!event_initialized(&watch->opens))
        return;
    FOR_EACH_DEVICE(slot, &server->policy.listed)
        wanted |= awaits_opens(&server->policy.devices[slot]);
    if (!wanted)
        stop_watching_nodes(watch);
    else if (watch->nodes_watch < 0)
        watch->nodes_watch = inotify_add_watch(event_get_fd(&watch->opens), "/dev/dri", IN_OPEN | IN_CLOSE);
}

void device_watch_renew(struct server *server)
{
    if (server->device_watch->nodes_watch >= 0)
        server->device_watch->nodes_watch =
            inotify_add_watch(event_get_fd(&server->device_watch->opens), "/dev/dri", IN_OPEN | IN_CLOSE);
}

static int open_uevents(void)
{
    AUTO_CLOSE int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_KOBJECT_UEVENT);
    struct sockaddr_nl address = {.nl_family = AF_NETLINK, .nl_groups = KERNEL_UEVENTS};

    if (fd < 0 || bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0)
        return -errno;
    return fd_take(&fd);
}

static void listen_to(struct server *server, struct event *event, int fd, event_callback_fn callback,
                      const char *without)
{
    if (fd < 0) {
        log_message(LOG_WARNING, "%s: %s", without, strerror(-fd));
        return;
    }
    event_assign(event, server->events, fd, EV_READ | EV_PERSIST, callback, server);
    event_add(event, NULL);
}

int device_watch_open(struct server *server, struct error *error)
{
    struct device_watch *watch = server->device_watch = calloc(1, sizeof(*watch));

    if (!watch)
        return error_set(error, -ENOMEM, "out of memory");
    watch->nodes_watch = -1;
    evtimer_assign(&watch->refresh, server->events, on_refresh, server);
    if (server->options.root[0])
        return 0; /* this kernel's news is not about that tree */
    listen_to(server, &watch->uevents, open_uevents(), on_uevents,
              "new GPUs are noticed only at `gpuvalet reload`, as there is no uevent socket");
    int opens = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    listen_to(server, &watch->opens, opens < 0 ? -errno : opens, on_opens,
              "idle time is brought up to date only by `gpuvalet status`, as there is no inotify");
    return 0;
}

void device_watch_close(struct server *server)
{
    struct device_watch *watch = server->device_watch;

    if (!watch)
        return;
    struct event *events[] = {&watch->uevents, &watch->opens};
    for (size_t i = 0; i < COUNT_OF(events); i++) {
        if (!event_initialized(events[i]))
            continue;
        event_del(events[i]);
        close(event_get_fd(events[i]));
    }
    event_del(&watch->refresh);
    free(watch);
}
