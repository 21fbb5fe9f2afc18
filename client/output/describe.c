#include "client/output/describe.h"

#include "client/ipc/words.h"
#include "common/base/calendar.h"
#include "common/base/clock.h"
#include "common/base/quantity.h"
#include "common/base/scope.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

const char *describe_name(const Wire__Unit *device)
{
    static const char vendor[] = "AMD ";

    if (!device->name || !*device->name)
        return "-";
    return strncmp(device->name, vendor, strlen(vendor)) == 0 ? device->name + strlen(vendor) : device->name;
}

const char *describe_state(const Wire__Unit *device)
{
    if (device->mode == WIRE__UNIT__MODE__IGNORE)
        return "ignored";
    if (device->mode == WIRE__UNIT__MODE__OPEN && device->state == WIRE__UNIT__STATE__READY)
        return "open";
    return device_state_word(device->state);
}

enum colour state_colour(const Wire__Unit *device)
{
    if (device->mode == WIRE__UNIT__MODE__IGNORE)
        return COLOUR_DIM;
    switch (device->state) {
    case WIRE__UNIT__STATE__READY:
        return COLOUR_GREEN;
    case WIRE__UNIT__STATE__LEASED:
        return COLOUR_CYAN;
    case WIRE__UNIT__STATE__QUARANTINED:
        return COLOUR_RED;
    case WIRE__UNIT__STATE__OFFLINE:
        return COLOUR_DIM;
    default:
        return COLOUR_YELLOW;
    }
}

uint64_t gpu_vram_bytes(const Wire__Status *status, const Wire__Unit *device)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < status->n_gpus; i++)
        if (strcmp(status->gpus[i]->pci, device->pci) == 0)
            bytes += status->gpus[i]->vram_bytes;
    return bytes;
}

const char *describe_memory(const Wire__Status *status, const Wire__Unit *device)
{
    uint64_t total = gpu_vram_bytes(status, device);

    if (total == 0)
        return device->has_vram_used_bytes ? format("%s", size_format(device->vram_used_bytes).text) : "-";
    return format("%s/%s", device->has_vram_used_bytes ? size_format(device->vram_used_bytes).text : "-",
                  size_format(total).text);
}

const char *describe_bytes(uint64_t bytes)
{
    return format("%" PRIu64 " bytes%s", bytes, bytes < 1024 ? "" : format(" (%s)", size_format(bytes).text));
}

const char *describe_stranded(const Wire__Unit *device)
{
    if (!device->wipe || !device->wipe->stranded_bytes)
        return NULL;
    return format("the last wipe could not reach %s of VRAM that is stranded with no owner",
                  size_format(device->wipe->stranded_bytes).text);
}

uint64_t wipe_rate(const Wire__Wipe *wipe)
{
    return wipe->wiped_bytes * 1000 / (wipe->took_ms ? wipe->took_ms : 1);
}

static const char *time_between(uint64_t from_ms, uint64_t to_ms)
{
    uint64_t seconds = to_ms > from_ms ? (to_ms - from_ms + 500) / 1000 : 0;

    return format("%s", duration_format(seconds * 1000).text);
}

const char *time_since(uint64_t at_ms)
{
    return time_between(at_ms, realtime_ms());
}

const char *describe_health(const Wire__Health *health)
{
    const char *text = NULL;

    if (health->has_uncorrectable)
        text = format("%" PRIu64 " uncorrectable and %" PRIu64 " corrected memory errors",
                      health->uncorrectable + health->deferred, health->correctable);
    if (health->has_retired_pages)
        text = format("%s%s%" PRIu64 " retired page%s", text ? text : "", text ? ", " : "", health->retired_pages,
                      health->retired_pages == 1 ? "" : "s");
    if (health->failure)
        return format("%s%sa count cannot be read: %s", text ? text : "", text ? "; " : "", health->failure);
    if (text && !health->has_retired_pages)
        return format("%s; the driver has no table of retired pages", text);
    return text ? text : "its memory counts are not read while it sleeps or is offline";
}

const char *pod_name(const Wire__Pod *pod)
{
    return format("%s/%s", pod->kube_namespace, pod->name);
}

const char *lease_user(const Wire__Lease *lease)
{
    return lease->pod ? pod_name(lease->pod) : user_name(lease->has_uid, lease->uid, lease->user);
}

/* Whether the ids are like "1.3" and "1.4". */
static bool is_next_partition(const char *id, const char *next)
{
    size_t gpu_length = strcspn(id, ".");

    return id[gpu_length] && strncmp(id, next, gpu_length + 1) == 0 &&
           strtoul(id + gpu_length + 1, NULL, 10) + 1 == strtoul(next + gpu_length + 1, NULL, 10);
}

const char *describe_ids(const char *const *ids, size_t count)
{
    const char *text = count == 1 ? "GPU " : "GPUs ";

    for (size_t first = 0, last = 0; first < count; first = ++last) {
        while (last + 1 < count && is_next_partition(ids[last], ids[last + 1]))
            last++;
        text = format("%s%s%s", text, first > 0 ? "," : "", ids[first]);
        if (last > first)
            text = format("%s-%s", text, ids[last]);
    }
    return text;
}

const char *describe_gpus(const Wire__Lease *lease)
{
    AUTO_FREE const char **ids = must(calloc(lease->n_gpus + 1, sizeof(*ids)));

    for (size_t i = 0; i < lease->n_gpus; i++)
        ids[i] = lease->gpus[i]->id;
    return describe_ids(ids, lease->n_gpus);
}

const char *describe_until(uint64_t expires_at)
{
    if (expires_at == UINT64_MAX)
        return "until released";
    return format("until %s (%s left)", clock_time(expires_at), time_between(realtime_ms(), expires_at));
}

const char *describe_expiry(const Wire__Lease *lease)
{
    return describe_until(lease->has_expires_at ? lease->expires_at : UINT64_MAX);
}

static const char *describe_claim(const Wire__Pod *pod)
{
    enum {
        NAMED_MAX = 3
    };
    const char *text = format("claim %s with %s", pod->claim,
                              pod->n_names == 0   ? "no pod"
                              : pod->n_names == 1 ? "pod"
                                                  : "pods");

    for (size_t i = 0; i < pod->n_names && i < NAMED_MAX; i++)
        text = format("%s%s %s", text, i ? "," : "", pod->names[i]);
    return pod->n_names > NAMED_MAX ? format("%s and %zu more", text, pod->n_names - NAMED_MAX) : text;
}

static const char *with_note(const char *text, const Wire__Lease *lease)
{
    if (lease->pod && lease->pod->claim)
        text = format("%s, %s", text, describe_claim(lease->pod));
    return lease->note && *lease->note ? format("%s: \"%s\"", text, lease->note) : text;
}

/* Most jobs pause now and then, as when they load their data. */
static bool is_notably_idle(const Wire__Lease *lease)
{
    enum {
        PAUSE_MS = 60000
    };
    bool is_job = lease->kind != WIRE__LEASE_KIND__KIND_RESERVATION && lease->kind != WIRE__LEASE_KIND__KIND_LOGIN &&
                  lease->kind != WIRE__LEASE_KIND__KIND_SERVICE;

    return lease->has_idle_since_at && (!is_job || lease->idle_since_at + PAUSE_MS <= realtime_ms());
}

const char *describe_lease(const Wire__Lease *lease)
{
    const char *text = lease_user(lease);

    if (lease->has_since_at)
        text = format("%s since %s (%s)", text, clock_time(lease->since_at), time_since(lease->since_at));
    if (lease->has_expires_at)
        text = format("%s, %s", text, describe_expiry(lease));
    if (is_notably_idle(lease))
        text = format("%s, idle %s", text, time_since(lease->idle_since_at));
    text = format("%s, %s%s lease %" PRIu64, text, lease->shared ? "shared " : "", lease_kind_word(lease->kind),
                  lease->id);
    if (lease->has_weight)
        text = format("%s, weight %u, %s", text, lease->weight, lease->paused ? "paused" : "its turn");
    if (lease->backfilled)
        text = format("%s, filling a gap", text);
    if (lease->has_inside)
        text = format("%s inside %" PRIu64, text, lease->inside);
    if (lease->has_job)
        text = format("%s, detached job %" PRIu64, text, lease->job);
    if (lease->has_pid)
        text = format("%s, pid %u", text, lease->pid);
    if (lease->state != WIRE__LEASE__STATE__ACTIVE)
        text = format("%s, %s", text, lease_state_word(lease->state));
    return with_note(text, lease);
}

const char *describe_waiting(const Wire__Lease *lease)
{
    const char *text = format("%s wants %s", lease_user(lease), lease->wants ? lease->wants : "a GPU");

    if (lease->has_since_at)
        text = format("%s, waiting %s", text, time_since(lease->since_at));
    if (lease->promoted)
        text = format("%s, promoted", text);
    if (lease->stopped)
        text = format("%s, passed over while stopped", text);
    text = format("%s, %s lease %" PRIu64, text, lease_kind_word(lease->kind), lease->id);
    return with_note(lease->has_job ? format("%s, detached job %" PRIu64, text, lease->job) : text, lease);
}

const char *describe_period(const Wire__Lease *booking)
{
    return format("from %s until %s (%s)", clock_time(booking->starts_at),
                  time_format(booking->expires_at, booking->starts_at).text,
                  time_between(booking->starts_at, booking->expires_at));
}

const char *describe_booking(const Wire__Lease *booking)
{
    return with_note(format("%s for %s %s, lease %" PRIu64 "%s", describe_gpus(booking), lease_user(booking),
                            describe_period(booking), booking->id,
                            booking->starts_at <= realtime_ms() ? ", waiting to begin" : ""),
                     booking);
}
