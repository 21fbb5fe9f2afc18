/* Steps 3 and 4 of the hand-over: waiting for holders, and for the work that they left. */
#include "common/base/clock.h"
#include "daemon/state/device.h"

#include "daemon/engine/core/task_runner.h"
#include "daemon/engine/lease/kept_memory.h"
#include "daemon/host/gpu/fences.h"
#include "daemon/host/holders/evict.h"
#include "daemon/state/lease.h"

#include <errno.h>
#include <poll.h>

enum {
    SETTLE_MS = 2000,
    FIRST_RESCAN_MS = 50,
    LAST_RESCAN_MS = 30000, /* a close normally wakes us, but not one through a container's own node */
    SLACK_MS = 30000,
};

struct scan {
    struct station *station;
    uint64_t generation;
    bool searched; /* so a failure is the GPU's own */
    bool vram_kept;
    enum holders_seen seen;
    struct error reason;
};

int holders_find_settled(const struct holder_search *search, uint64_t settle_ms, struct holders *holders,
                         struct error *error)
{
    uint64_t start = monotonic_ms();

    /* KFD lets go from a work queue after its process has gone, and says so to nobody. */
    for (int pause_ms = 1;; pause_ms += pause_ms < 64 ? pause_ms : 0) {
        struct proc_scan proc_scan = {0};
        int r = holders_find(search, &proc_scan, holders, error);
        proc_scan_free(&proc_scan);
        if (r < 0 || !holders_block(holders) || holders_named(holders) || monotonic_ms() - start >= settle_ms)
            return r;
        holders_free(holders);
        poll(NULL, 0, pause_ms);
    }
}

void holders_explain(const struct holders *holders, struct error *reason)
{
    char names[REASON_SIZE - 100];

    holders_describe(holders, names, sizeof(names));
    TEXT_FORMAT(reason->text, "held open by %s; it recovers by itself once that is closed", names);
}

static int scan_work(const struct server *server, void *data, struct error *error)
{
    struct scan *scan = data;
    const struct policy_device *device = scan->station->device;
    struct holder_filter filter = holder_filter_of(&device->last_tenant, scan->station->newest_client);
    uint64_t settle_ms = device->holders == HOLDERS_NONE ? SETTLE_MS : 0;
    struct holder_search search;
    struct holders holders = {0};

    if (!station_locate(server, device_slot(&server->policy, device), &search))
        return error_set(error, -ENODEV, "the driver no longer has it");
    if (device->awaiting_release)
        search.filter = &filter;
    int r = holders_find_settled(&search, settle_ms, &holders, error);
    if (r == 0 && holders.of_kind[HOLDER_TENANTS]) {
        evict(&(struct eviction){-1, -1, &search, 1, server->config.kill_grace_ms});
        holders_free(&holders);
        r = holders_find_settled(&search, settle_ms, &holders, error);
    }
    scan->searched = r == 0;
    if (r == 0 && holders_block(&holders)) {
        /* Another user's process can have it only from the tenant, unless the fence was down at some time. */
        unsigned passed_on = device->dirty_state == DIRTY_TENANT ? holders.of_kind[HOLDER_OTHER] : 0;
        scan->vram_kept = holders.vram.buffers.count > 0;
        /* Of those who shared it, the last to come is not to blame for the others. */
        unsigned keeps_vram = scan->vram_kept && holders.vram.tenant == device->last_tenant.id;
        scan->seen = holders.of_kind[HOLDER_TENANTS] + holders.hidden + holders.exited + holders.doorbells + passed_on +
                             keeps_vram
                         ? HOLDERS_TENANT
                         : HOLDERS_FOREIGN;
        holders_explain(&holders, &scan->reason);
    } else if (r == 0 && (device->dirty_state != DIRTY_NONE || device->clean_ordered)) {
        r = fences_wait(search.root, search.gpu, search.partition, server->config.holder_timeout_ms, error);
    }
    holders_free(&holders);
    return r;
}

static void scan_done(struct server *server, void *data, const char *failure)
{
    const struct scan *scan = data;
    struct station *station = scan->station;
    struct policy_device *device = station->device;

    station->scanning = false;
    if (scan->vram_kept)
        kept_memory_was_seen(server);
    if (scan->generation != device->generation || task_was_interrupted(server, failure)) {
        if (device->step == STEP_WATCHING)
            station_scan(station);
        return;
    }
    if (failure && scan->searched)
        policy_device_failed(&server->policy, device, failure);
    else if (failure) /* any process can make /proc slow, so this is tried again */
        policy_scanned(&server->policy, device, HOLDERS_FOREIGN, failure);
    else
        policy_scanned(&server->policy, device, scan->seen, scan->reason.text);
    station->rescan_delay = station->scan_again || !station->rescan_delay ? FIRST_RESCAN_MS : 2 * station->rescan_delay;
    if (station->rescan_delay > LAST_RESCAN_MS)
        station->rescan_delay = LAST_RESCAN_MS;
    if (device->step == STEP_WATCHING)
        timer_set(server, &station->rescan, server->policy.now + station->rescan_delay);
    else
        station->rescan_delay = 0;
}

void station_scan(struct station *station)
{
    static const struct task_kind kind = {"the search for holders", sizeof(struct scan), scan_work, scan_done, NULL};
    const struct config *config = &station->server->config;
    struct scan scan = {.station = station, .generation = station->device->generation};

    station->scan_again = station->scanning;
    if (station->scanning)
        return;
    event_del(&station->rescan);
    station->scanning = true;
    task_start(station->server, &kind, &scan, sizeof(scan),
               time_after(time_after(config->holder_timeout_ms, config->kill_grace_ms), SLACK_MS));
}

void station_scan_soon(struct station *station)
{
    if (station->scanning) {
        station->scan_again = true;
    } else if (station->rescan_delay != FIRST_RESCAN_MS) {
        station->rescan_delay = FIRST_RESCAN_MS;
        timer_set(station->server, &station->rescan, station->server->policy.now + FIRST_RESCAN_MS);
    }
}

void station_on_rescan(evutil_socket_t fd, short what, void *argument)
{
    struct station *station = argument;

    (void)fd;
    (void)what;
    server_wake(station->server);
    if (station->device->step == STEP_WATCHING)
        station_scan(station);
    server_settle(station->server);
}
