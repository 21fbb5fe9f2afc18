#include "daemon/engine/machine/device_watch.h"

#include "common/base/directory.h"
#include "common/base/scope.h"
#include "daemon/engine/lease/handover.h"
#include "daemon/engine/lease/usage.h"
#include "daemon/loop/log.h"

#include <errno.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <systemd/sd-device.h>
#include <systemd/sd-event.h>
#include <unistd.h>

enum {
    UEVENT_BURST_MS = 100
};

struct device_watch {
    sd_device_monitor *monitor;
    sd_event *monitor_loop; /* sd-device delivers only through a loop of its own, which ours polls */
    struct loop_source uevents;
    bool got_uevent;
    struct timer discovery;

    struct fd_watch inotify;
    int nodes_watch; /* -1 while nobody waits */
};

static void on_delay_over(void *engine)
{
    discovery_request(engine);
}

void discovery_request_in(struct engine *engine, uint64_t delay_ms)
{
    timer_set_in(engine->loop, &engine->device_watch->discovery, delay_ms, on_delay_over, engine);
}

static int on_uevent(sd_device_monitor *monitor, sd_device *device, void *context)
{
    struct engine *engine = context;
    sd_device_action_t action = SD_DEVICE_ADD;
    const char *pci_id = "1002:";
    const char *uuid;

    (void)monitor;
    engine->device_watch->got_uevent = true;
    sd_device_get_action(device, &action);
    sd_device_get_property_value(device, "PCI_ID", &pci_id);
    /* Events that udevadm makes up, for us among others, say nothing new. */
    if (action != SD_DEVICE_CHANGE && sd_device_get_property_value(device, "SYNTH_UUID", &uuid) < 0 &&
        strncmp(pci_id, "1002:", strlen("1002:")) == 0)
        discovery_request_in(engine, UEVENT_BURST_MS);
    return 0;
}

static void on_uevents(void *context)
{
    struct engine *engine = context;
    struct device_watch *watch = engine->device_watch;

    watch->got_uevent = false;
    /* sd-device says nothing of a socket that has overflowed, and an event that was lost may have mattered. */
    if (sd_event_run(watch->monitor_loop, 0) > 0 && !watch->got_uevent)
        discovery_request_in(engine, UEVENT_BURST_MS);
}

static int watch_uevents(struct engine *engine)
{
    static const char *const subsystems[] = {"drm", "kfd", "pci"};
    struct device_watch *watch = engine->device_watch;
    int r = sd_event_new(&watch->monitor_loop);

    if (r >= 0)
        r = sd_device_monitor_new(&watch->monitor);
    for (size_t i = 0; r >= 0 && i < COUNT_OF(subsystems); i++)
        r = sd_device_monitor_filter_add_match_subsystem_devtype(watch->monitor, subsystems[i], NULL);
    if (r >= 0)
        r = sd_device_monitor_attach_event(watch->monitor, watch->monitor_loop);
    if (r >= 0)
        r = sd_device_monitor_start(watch->monitor, on_uevent, engine);
    if (r < 0)
        return r;
    loop_source_assign(engine->loop, &watch->uevents, sd_event_get_fd(watch->monitor_loop), EV_READ | EV_PERSIST,
                       on_uevents, engine);
    event_add(&watch->uevents.event, NULL);
    return 0;
}

static bool awaits_opens(const struct policy_device *device)
{
    return device->step == STEP_WATCHING || device->lease;
}

/* `name` is NULL when events were lost. */
static void node_was_used(struct engine *engine, const char *name)
{
    uint32_t minor;
    bool render = name && name_number(name, "renderD", &minor);

    FOR_EACH_DEVICE(slot, &engine->policy->listed) {
        struct device *device = engine->state->devices[slot];

        if (!awaits_opens(device->model) || (render && device->render_minor != minor))
            continue;
        if (device->model->lease)
            usage_check_soon(device);
        else
            handover_rescan_soon(device);
    }
}

static void on_opens(void *context)
{
    struct engine *engine = context;
    alignas(struct inotify_event) char events[4096];
    ssize_t size = read(fd_watch_fd(&engine->device_watch->inotify), events, sizeof(events));

    for (ssize_t at = 0; at < size;) {
        const struct inotify_event *event = (const struct inotify_event *)(events + at);

        if ((event->len && !(event->mask & IN_ISDIR)) || (event->mask & IN_Q_OVERFLOW))
            node_was_used(engine, event->len ? event->name : NULL);
        at += (ssize_t)(sizeof(*event) + event->len);
    }
}

static void watch_nodes(struct device_watch *watch)
{
    watch->nodes_watch = inotify_add_watch(fd_watch_fd(&watch->inotify), "/dev/dri", IN_OPEN | IN_CLOSE);
}

void device_watch_update(struct engine *engine)
{
    struct device_watch *watch = engine->device_watch;
    bool wanted = false;

    if (fd_watch_fd(&watch->inotify) < 0)
        return;
    FOR_EACH_DEVICE(slot, &engine->policy->listed)
        wanted |= awaits_opens(&engine->policy->devices[slot]);
    if (wanted && watch->nodes_watch < 0) {
        watch_nodes(watch);
    } else if (!wanted && watch->nodes_watch >= 0) {
        inotify_rm_watch(fd_watch_fd(&watch->inotify), watch->nodes_watch);
        watch->nodes_watch = -1;
    }
    engine->watches_opens = watch->nodes_watch >= 0;
}

void device_watch_renew(struct engine *engine)
{
    if (engine->device_watch->nodes_watch >= 0)
        watch_nodes(engine->device_watch);
}

int device_watch_open(struct engine *engine)
{
    struct device_watch *watch = engine->device_watch = calloc(1, sizeof(*watch));

    if (!watch)
        return -ENOMEM;
    watch->nodes_watch = -1;
    if (engine->host.options.root[0])
        return 0; /* this kernel's events are not about that tree */

    int r = watch_uevents(engine);
    if (r < 0)
        log_message(LOG_WARNING, "new GPUs are noticed only at `gpuvalet reload`, as there is no uevent socket: %s",
                    strerror(-r));

    int inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (inotify < 0)
        log_message(LOG_WARNING,
                    "a program that runs for only a few seconds may not count as use, as there is no inotify: %s",
                    strerror(errno));
    else
        fd_watch_start(engine->loop, &watch->inotify, inotify, on_opens, engine);
    return 0;
}

void device_watch_close(struct engine *engine)
{
    struct device_watch *watch = engine->device_watch;

    if (!watch)
        return;
    loop_source_stop(&watch->uevents);
    sd_device_monitor_unref(watch->monitor);
    sd_event_unref(watch->monitor_loop);
    fd_watch_stop(&watch->inotify);
    timer_stop(&watch->discovery);
    free(watch);
}
