/* Looks at what no event announces: occupants, memory in use, and settings that another program has changed. */
#include "daemon/api/status.h"

#include "daemon/engine/core/task_runner.h"
#include "daemon/engine/machine/discovery.h"
#include "daemon/host/gpu/isolation.h"
#include "daemon/loop/log.h"
#include "daemon/state/device.h"
#include "daemon/state/lease.h"

#include <string.h>

enum {
    PATIENCE_MS = 2000,
    TIMEOUT_MS = 60000
};

struct survey {
    uint64_t tick;
    bool machine_changed;
    struct gpu_survey {
        bool read;
        uint64_t power_tick; /* of the lock that was in force, or 0 */
        struct gpu_usage usage;
    } gpus[GPU_SLOTS];
    struct device_survey {
        bool read;
        uint64_t generation;
        int isolation; /* negative when unknown */
        bool isolation_was;
        bool occupied, lease_read, in_use;
        struct error occupants;
    } devices[DEVICE_SLOTS];
};

static uint64_t power_tick_of(const struct server *server, unsigned gpu_slot)
{
    const struct tenancy *holder = tenancy_of(server->policy.power[gpu_slot].holder);

    if (!holder || !holder->power.level[0] || holder->lease.state != LEASE_ACTIVE || holder->lease.relocking)
        return 0;
    return holder->locked_tick + 1;
}

static bool isolation_is_settled(const struct policy_device *device)
{
    return !device->isolating && !(device->lease && device->lease->state == LEASE_ADMITTING);
}

static void survey_device(const struct server *server, unsigned slot, struct proc_scan *proc_scan,
                          struct device_survey *result)
{
    const struct policy_device *device = &server->policy.devices[slot];
    struct holder_search search;
    struct error error;

    if (!station_locate(server, slot, &search))
        return;
    result->generation = device->generation;
    result->isolation = search.gpu->has_isolation && isolation_is_settled(device)
                            ? isolation_get(search.root, search.gpu, search.partition, &error)
                            : -1;
    result->isolation_was = device->isolated;
    if (device->step == STEP_IDLE && device_is_fenced(&server->policy, device)) {
        struct holders holders = {0};
        result->occupied = holders_find(&search, proc_scan, &holders, &error) == 0 && holders_named(&holders);
        if (result->occupied)
            holders_explain(&holders, &result->occupants);
        holders_free(&holders);
    }
    result->lease_read = device->lease && device->lease->state == LEASE_ACTIVE && lease_is_user_wide(device->lease) &&
                         device_set_next(&device->lease->devices, 0) == slot;
    result->in_use = result->lease_read && tenancy_find_users(tenancy_of(device->lease), proc_scan, NULL);
    result->read = true;
}

static bool is_in_use(const struct server *server, unsigned gpu_slot)
{
    FOR_EACH_DEVICE(slot, &server->policy.listed) {
        const struct policy_device *device = &server->policy.devices[slot];
        if (gpu_slot_of(slot) == gpu_slot && (device->facts.display || device->holders != HOLDERS_NONE ||
                                              (device->lease && device->lease->idle_since == NEVER)))
            return true;
    }
    return server->policy.power[gpu_slot].holder;
}

static int survey_work(const struct server *server, void *data, struct error *error)
{
    struct survey *survey = data;
    struct proc_scan proc_scan = {0};

    (void)error;
    survey->machine_changed = refresh_is_stale(server);
    FOR_EACH_DEVICE(slot, &server->policy.listed) {
        struct gpu_survey *gpu = &survey->gpus[gpu_slot_of(slot)];
        if (!server->policy.devices[slot].facts.usable)
            continue;
        if (!gpu->read)
            gpu_usage_read(server->options.root, server->slots[gpu_slot_of(slot)].gpu,
                           is_in_use(server, gpu_slot_of(slot)), &gpu->usage);
        gpu->power_tick = power_tick_of(server, gpu_slot_of(slot));
        gpu->read = true;
        survey_device(server, slot, &proc_scan, &survey->devices[slot]);
    }
    proc_scan_free(&proc_scan);
    return 0;
}

/* Another program's level is reported, and left: writing ours again would start a war. */
static void take_gpu_result(struct server *server, unsigned gpu_slot, const struct gpu_survey *result)
{
    struct tenancy *holder = tenancy_of(server->policy.power[gpu_slot].holder);
    const char *level = result->usage.power_level;

    server->slots[gpu_slot].usage = result->usage;
    if (!result->power_tick || result->power_tick != power_tick_of(server, gpu_slot) || !level[0] ||
        strcmp(level, holder->power.level) == 0 || holder->power_overridden)
        return;
    holder->power_overridden = true;
    tenancy_notice(holder, "another program has changed the power level of %s from %s to %s",
                   server->slots[gpu_slot].pci, holder->power.level, level);
    status_changed(server);
}

static void take_device_result(struct server *server, unsigned slot, const struct device_survey *result)
{
    struct policy_device *device = &server->policy.devices[slot];

    if (result->generation != device->generation)
        return;
    if (result->isolation >= 0 && isolation_is_settled(device) && result->isolation_was == device->isolated)
        policy_isolation_seen(&server->policy, device, result->isolation, false);
    if (result->occupied)
        policy_scanned(&server->policy, device, HOLDERS_FOREIGN, result->occupants.text);
    /* That it is idle is for its own look to decide on, where that would end it. */
    if (result->lease_read && (result->in_use || (!device->lease->closing && device->lease->idle_since == NEVER)))
        policy_usage(&server->policy, device->lease, result->in_use);
}

static void survey_done(struct server *server, void *data, const char *failure)
{
    const struct survey *survey = data;
    struct status_feed *feed = server->status_feed;

    if (failure)
        log_message(LOG_WARNING, "%s", failure);
    for (unsigned gpu_slot = 0; gpu_slot < GPU_SLOTS; gpu_slot++)
        if (survey->gpus[gpu_slot].read)
            take_gpu_result(server, gpu_slot, &survey->gpus[gpu_slot]);
    FOR_EACH_DEVICE(slot, &server->policy.listed) {
        if (survey->devices[slot].read)
            take_device_result(server, slot, &survey->devices[slot]);
        if (survey->devices[slot].read && survey->devices[slot].occupied &&
            server->policy.devices[slot].step == STEP_WATCHING)
            station_scan_soon(server->stations[slot]);
    }
    if (survey->machine_changed)
        refresh_start(server);
    feed->surveyed_tick = survey->tick;
    feed->surveying = feed->survey_is_slow = false;
    event_del(&feed->patience);
    if (feed->survey_wanted && !failure)
        survey_start(server);
    else if (feed->survey_wanted)
        feed->surveyed_tick = ++server->tick;
}

void survey_start(struct server *server)
{
    static const struct task_kind kind = {"the survey for status", sizeof(struct survey), survey_work, survey_done,
                                          NULL};
    struct status_feed *feed = server->status_feed;
    uint64_t tick = ++server->tick;

    feed->survey_wanted = feed->surveying;
    if (feed->surveying)
        return;
    feed->surveying = true;
    timer_set(server, &feed->patience, server->policy.now + PATIENCE_MS);
    task_start(server, &kind, &tick, sizeof(tick), TIMEOUT_MS);
}

/* A wedged GPU must not hold status up. */
void survey_on_patience(evutil_socket_t fd, short what, void *server)
{
    (void)fd;
    (void)what;
    server_wake(server);
    ((struct server *)server)->status_feed->survey_is_slow = true;
    server_settle(server);
}
