#include "daemon/tasks/clean/wipe.h"

#include "common/base/quantity.h"
#include "daemon/loop/log.h"
#include "daemon/state/device.h"
#include "daemon/state/lease.h"
#include "daemon/tasks/clean/canary.h"

#include <errno.h>
#include <inttypes.h>

enum {
    BYTES_PER_MS = 1 << 20, /* the slowest wipe that is waited for */
    TRIES = 3
};

static unsigned slot_of(const struct station *station)
{
    return device_slot(&station->server->policy, station->device);
}

bool wipe_is_allowed(const struct station *station)
{
    return !station->server->options.root[0] &&
           (station->device->facts.clean != CLEAN_OFF || station->device->clean_ordered);
}

bool wipe_holds_up(const struct station *station, bool wipes)
{
    struct server *server = station->server;
    struct device_set devices = devices_of_gpu(&server->policy, slot_of(station));
    bool waits = station_gpu(station)->wiping;

    FOR_EACH_DEVICE(slot, &devices)
        waits |= wipes && server->stations[slot]->cleaning && !server->stations[slot]->device->awaiting_release;
    server->has_wipe_waiters |= waits;
    return waits;
}

static uint64_t count_exempt_opens(const struct gate *gate, const struct gpu *gpu)
{
    uint64_t count = 0;

    for (uint32_t i = 0; gpu && i < gpu->partition_count; i++)
        count += gate_exempt_opens(gate, gpu, &gpu->partitions[i]);
    return count;
}

bool wipe_is_needed(struct station *station, const struct tenant *tenant)
{
    struct server *server = station->server;
    const struct gpu_slot *gpu = station_gpu(station);

    if (device_is_fenced(&server->policy, station->device) &&
        gpu->wipe_mark != count_exempt_opens(&server->gate, gpu->gpu))
        policy_vram_is(&server->policy, station->device, DIRTY_UNKNOWN);
    return tenant ? vram_holds_anothers_data(&server->policy, slot_of(station), tenant->id)
                  : station->device->vram == DIRTY_UNKNOWN;
}

void wiping_begin(struct wiping *wiping, struct station *station, const struct policy_lease *lease)
{
    const struct server *server = station->server;
    struct device_set devices = devices_of_gpu(&server->policy, slot_of(station));

    *wiping = (struct wiping){.station = station, .instance = station->instance};
    wiping->returning =
        lease && station->device->last_lease_id && station->device->last_tenant.id == lease->request.tenant.id;
    station_gpu(station)->wiping = true;
    FOR_EACH_DEVICE(slot, &devices) {
        const struct station *other = server->stations[slot];
        const struct policy_device *device = other->device;
        if (other != station && (device->awaiting_release || (device->lease && device->lease != lease &&
                                                              other->admitted_generation == device->generation)))
            device_set_add(&wiping->running, slot);
    }
}

uint64_t wiping_timeout(const struct wiping *wiping)
{
    const struct station *station = wiping->station;

    return station ? time_after(station->server->config.clean_timeout_ms, station_vram_bytes(station) / BYTES_PER_MS)
                   : 0;
}

/* The daemon hears of an exempt process on an idle partition only at that one's next grant, so all are looked at. */
int wiping_look(struct wiping *wiping, const struct holder_search *search, struct error *error)
{
    const struct station *station = wiping->station;
    const struct gpu *gpu = search->gpu;
    bool fenced = device_is_fenced(&station->server->policy, station->device);
    struct holder_search each = *search;
    struct proc_scan proc_scan = {0};
    int r = 0;

    /* Before the wipe: an open during it then counts as one after it. */
    wiping->mark = count_exempt_opens(search->gate, gpu);
    for (each.partition = gpu->partitions; r == 0 && each.partition < gpu->partitions + gpu->partition_count;
         each.partition++) {
        unsigned slot = gpu_slot_of(slot_of(station)) * PARTITIONS_PER_GPU + each.partition->index;
        struct holders holders = {0};
        if (device_set_has(&wiping->running, slot))
            continue;
        r = holders_find(&each, &proc_scan, &holders, error);
        if (holders.of_kind[HOLDER_MONITOR])
            wiping->mark = MARK_SUSPECT;
        /* Without a fence, root's compositor looks like a monitor too. */
        if (holders_named(&holders) || (!fenced && holders.of_kind[HOLDER_MONITOR]))
            device_set_add(&wiping->running, slot);
        holders_free(&holders);
    }
    proc_scan_free(&proc_scan);
    wiping->alone = device_set_empty(&wiping->running);
    return r;
}

/* A partition's tenant may have its share. Whoever uses a GPU without a lease is left half of it. */
static uint64_t neighbours_bytes(const struct wiping *wiping, const struct gpu *gpu)
{
    const struct station *station = wiping->station;
    uint64_t bytes = 0;

    FOR_EACH_DEVICE(slot, &wiping->running) {
        const struct partition *partition = station_partition(station->server, slot);
        bytes += partition ? partition->vram_bytes / (slot == slot_of(station) ? 2 : 1) : 0;
    }
    return gpu->memory_uncapped ? station_vram_bytes(station) : bytes;
}

enum allocation allocation_probe(const struct station *station, const struct holder_search *search)
{
    struct scrub_counts answer;
    struct error error;

    if (proof_of(station)->allocation != ALLOCATION_UNKNOWN ||
        sweeper_run(station, search, SCRUB_PROBE_VRAM, 0, &answer, &error) < 0)
        return proof_of(station)->allocation;
    return answer.thorough ? ALLOCATION_CLEARS : ALLOCATION_LEAKS;
}

static int wipe(struct wiping *wiping, const struct holder_search *search, struct error *error)
{
    struct wipe *wipe = &wiping->record.wipe;

    for (int tries = 1;; tries++) {
        int r = wiping->alone ? wipe_all(search->root, search->gpu, wipe, error)
                              : wipe_beside(search->root, search->gpu, search->partition,
                                            neighbours_bytes(wiping, search->gpu), wipe, error);
        if (r == 0 ? !wipe->disturbed || tries >= TRIES : !clean_is_worth_repeating(wiping->station, search, r, tries))
            return r;
    }
}

int wiping_run(struct wiping *wiping, const struct holder_search *search, struct error *error)
{
    const struct station *station = wiping->station;
    const struct wipe *done = &wiping->record.wipe;
    const struct policy_device *device = station->device;
    /* A whole GPU with no cleaner passes to no second user anyway. */
    bool strict = device_must_be_clean(&station->server->policy, device) &&
                  (device_has_cleaner(device) || device->facts.partitioned);

    /* Another wipe in part would keep nothing from a tenant who has been here with the same data. */
    if (wiping->returning && !wiping->alone && (!strict || proof_of(station)->allocation == ALLOCATION_CLEARS))
        return 0;
    int r = wipe(wiping, search, error);
    if (r < 0) {
        error_set(error, r, "its VRAM could not be wiped: %s", error->text);
        wiping->failure = *error;
        return strict ? r : 0;
    }
    wiping->ran = true;
    wiping->record.stranded = wiping->alone && wiping->mark != MARK_SUSPECT ? done->unwiped : 0;
    if (!strict || (wiping->alone && !done->unwiped))
        return 0;
    wiping->allocation = allocation_probe(station, search);
    if (wiping->allocation == ALLOCATION_CLEARS)
        return 0;
    return error_set(error, wiping->alone ? -EIO : -EBUSY,
                     "%s of its VRAM could not be wiped, as %s, and " VRAM_UNCLEARED_REASON,
                     size_format(done->unwiped).text,
                     wiping->alone ? "a process keeps a buffer there" : "another partition is in use");
}

static void log_wipe(const struct station *station, const struct wipe_record *record)
{
    const struct wipe *wipe = &record->wipe;
    const char *id = station->device->facts.id;

    log_message(LOG_INFO,
                "the VRAM of GPU %s was wiped in %" PRIu64 " ms: %" PRIu64 " bytes of %" PRIu64 ", with %" PRIu64
                " kept by the driver and %" PRIu64 " out of reach",
                id, wipe->took_ms, wipe->wiped, wipe->total, wipe->reserved, wipe->unwiped);
    if (record->stranded)
        log_message(LOG_WARNING,
                    "GPU %s has %s of VRAM in use, though no process has it open: look for a buffer that has outlived "
                    "its lease in /sys/kernel/debug/dma_buf/bufinfo",
                    id, size_format(record->stranded).text);
}

void wiping_end(const struct wiping *wiping)
{
    struct station *station = wiping->station;

    if (!station)
        return;
    struct policy *policy = &station->server->policy;
    struct gpu_slot *gpu = station_gpu(station);
    struct device_set devices = devices_of_gpu(policy, slot_of(station));
    gpu->wiping = false;
    station_take_allocation(station, wiping->allocation);
    if (wiping->failure.text[0])
        log_message(LOG_ERR, "GPU %s: %s", station->device->facts.id, wiping->failure.text);
    /* A device that was replaced meanwhile has a history of its own. */
    if (!wiping->ran || station->instance != wiping->instance || !station->device->facts.usable)
        return;
    gpu->last_wipe = wiping->record;
    gpu->last_wipe.ended_at = wall_time(policy->now);
    log_wipe(station, &gpu->last_wipe);
    if (!wiping->alone || wiping->record.wipe.unwiped)
        return;
    gpu->wipe_mark = wiping->mark;
    FOR_EACH_DEVICE(slot, &devices)
        if (policy->devices[slot].holders == HOLDERS_NONE)
            policy_vram_is(policy, &policy->devices[slot], DIRTY_NONE);
}

bool wipe_waiters_advance(struct server *server)
{
    bool advanced = false;
    struct policy_lease *lease;

    if (!server->has_wipe_waiters)
        return false;
    server->has_wipe_waiters = false;
    TAILQ_FOREACH(lease, &server->policy.granted, link)
        if (tenancy_of(lease)->awaits_wipe) {
            tenancy_admit(tenancy_of(lease));
            if (tenancy_of(lease)->awaits_wipe)
                continue;
            server->has_wipe_waiters = true; /* the list may have changed, so the rest are left to the next call */
            return true;
        }
    FOR_EACH_DEVICE(slot, &server->policy.listed) {
        struct station *station = server->stations[slot];
        if (station->clean_waits && station->device->step == STEP_CLEANING) {
            station_clean(station);
            advanced |= !station->clean_waits;
        }
    }
    return advanced;
}
