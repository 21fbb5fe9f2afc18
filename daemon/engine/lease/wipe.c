#include "daemon/engine/lease/wipe.h"

#include "daemon/state/device.h"

#include <errno.h>
#include <sys/wait.h>
#include <unistd.h>

static unsigned slot_of(const struct lease_wipe *wipe)
{
    const struct station *station = wipe->wiping.station;

    return device_slot(&station->server->policy, station->device);
}

/* One device for each such GPU. `gpus` has a bit for each GPU to pass over. */
static struct device_set devices_to_wipe(const struct tenancy *tenancy, uint64_t gpus)
{
    const struct policy_lease *lease = &tenancy->lease;
    struct device_set devices = {0};

    FOR_EACH_DEVICE(slot, &lease->devices) {
        struct station *station = tenancy->server->stations[slot];
        if (lease->outer_id || lease_joins(lease, station->device) || gpus >> gpu_slot_of(slot) & 1 ||
            !wipe_is_allowed(station) || !wipe_is_needed(station, &lease->request.tenant))
            continue;
        gpus |= UINT64_C(1) << gpu_slot_of(slot);
        device_set_add(&devices, slot);
    }
    return devices;
}

bool lease_wipes_begin(struct lease_wipes *wipes, const struct tenancy *tenancy, uint64_t *timeout_ms)
{
    struct station *const *stations = tenancy->server->stations;
    struct device_set dirty = devices_to_wipe(tenancy, 0);

    FOR_EACH_DEVICE(slot, &tenancy->lease.devices)
        if (!stations[slot]->device->awaiting_release && wipe_holds_up(stations[slot], device_set_has(&dirty, slot)))
            return false;
    FOR_EACH_DEVICE(slot, &dirty) {
        struct wiping *wiping = &wipes->each[wipes->count++].wiping;
        wiping_begin(wiping, stations[slot], &tenancy->lease);
        *timeout_ms = time_after(*timeout_ms, wiping_timeout(wiping));
    }
    return true;
}

static int run_one(struct lease_wipe *wipe)
{
    struct holder_search search;

    if (!station_locate(wipe->wiping.station->server, slot_of(wipe), &search))
        return error_set(&wipe->error, -ENODEV, "the driver no longer has it");
    int r = wiping_look(&wipe->wiping, &search, &wipe->error);
    return r < 0 ? r : wiping_run(&wipe->wiping, &search, &wipe->error);
}

static const struct lease_wipe *first_failed(const struct lease_wipes *wipes)
{
    for (unsigned i = 0; i < wipes->count; i++)
        if (wipes->each[i].result < 0)
            return &wipes->each[i];
    return NULL;
}

static bool met_a_neighbour(const struct lease_wipe *wipe)
{
    return wipe->result == -EBUSY && !wipe->wiping.alone;
}

/* All at once, each in a child. */
int lease_wipes_run(struct lease_wipes *wipes, struct error *error)
{
    for (struct lease_wipe *wipe = wipes->each; wipe < wipes->each + wipes->count; wipe++) {
        wipe->result = error_set(&wipe->error, -ECHILD, "the wipe of its VRAM did not run to its end");
        if (process_fork_mortal() == 0) {
            wipe->result = run_one(wipe);
            _exit(0);
        }
    }
    for (int status; wait(&status) > 0;)
        if (status != 0)
            process_give_up();
    const struct lease_wipe *failed = first_failed(wipes);
    if (failed && met_a_neighbour(failed))
        return error_set(error, -EBUSY, "GPU %s cannot change hands now: %s", failed->wiping.station->device->facts.id,
                         failed->error.text);
    return failed ? error_set(error, failed->result, "%s", failed->error.text) : 0;
}

void lease_wipes_end(const struct lease_wipes *wipes, struct tenancy *tenancy, bool admitted)
{
    for (unsigned i = 0; i < wipes->count; i++) {
        const struct wiping *wiping = &wipes->each[i].wiping;
        const struct policy_device *device = wiping->station->device;
        wiping_end(wiping);
        if (admitted && wiping->failure.text[0] && device_is_fenced(&tenancy->server->policy, device))
            tenancy_notice(tenancy, "GPU %s may hold an earlier user's data: %s", device->facts.id,
                           wiping->failure.text);
    }
}

/* The line can wait only for a neighbour that it knows of. */
unsigned lease_wipes_culprit(const struct lease_wipes *wipes, const struct tenancy *tenancy, bool *busy)
{
    const struct lease_wipe *failed = first_failed(wipes);

    *busy = failed && met_a_neighbour(failed);
    if (!failed || (*busy && !vram_bars(&tenancy->server->policy, slot_of(failed), tenancy->lease.request.tenant.id)))
        return DEVICE_SLOTS;
    return slot_of(failed);
}

bool lease_wipes_lack_one(const struct lease_wipes *wipes, const struct tenancy *tenancy)
{
    uint64_t gpus = 0;

    for (unsigned i = 0; i < wipes->count; i++)
        gpus |= UINT64_C(1) << gpu_slot_of(slot_of(&wipes->each[i]));
    struct device_set dirty = devices_to_wipe(tenancy, gpus);
    return !device_set_empty(&dirty);
}
