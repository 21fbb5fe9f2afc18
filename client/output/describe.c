#include "client/output/describe.h"

#include "client/ipc/words.h"
#include "common/base/clock.h"
#include "common/base/quantity.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

const char *describe_name(const Wire__Unit *unit)
{
    static const char vendor[] = "AMD ";

    if (!unit->name || !*unit->name)
        return "-";
    return strncmp(unit->name, vendor, strlen(vendor)) == 0 ? unit->name + strlen(vendor) : unit->name;
}

const char *describe_state(const Wire__Unit *unit)
{
    if (unit->mode == WIRE__UNIT__MODE__IGNORE)
        return "ignored";
    if (unit->mode == WIRE__UNIT__MODE__OPEN && unit->state == WIRE__UNIT__STATE__READY)
        return "open";
    return unit_state_word(unit->state);
}

enum colour state_colour(const Wire__Unit *unit)
{
    if (unit->mode == WIRE__UNIT__MODE__IGNORE)
        return COLOUR_DIM;
    switch (unit->state) {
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

uint64_t gpu_vram_bytes(const Wire__Status *status, const Wire__Unit *unit)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < status->n_gpus; i++)
        if (strcmp(status->gpus[i]->pci, unit->pci) == 0)
            bytes += status->gpus[i]->vram_bytes;
    return bytes;
}

const char *describe_memory(const Wire__Status *status, const Wire__Unit *unit)
{
    uint64_t total = gpu_vram_bytes(status, unit);

    if (total == 0)
        return unit->has_vram_used_bytes ? format("%s", size_format(unit->vram_used_bytes).text) : "-";
    return format("%s/%s", unit->has_vram_used_bytes ? size_format(unit->vram_used_bytes).text : "-",
                  size_format(total).text);
}

const char *describe_bytes(uint64_t bytes)
{
    return format("%" PRIu64 " bytes%s", bytes, bytes < 1024 ? "" : format(" (%s)", size_format(bytes).text));
}

const char *describe_stranded(const Wire__Unit *unit)
{
    if (!unit->wipe || !unit->wipe->stranded_bytes)
        return NULL;
    return format("the last wipe could not reach %s of VRAM that is stranded with no owner",
                  size_format(unit->wipe->stranded_bytes).text);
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

const char *lease_user(const Wire__Lease *lease)
{
    return user_name(lease->has_uid, lease->uid, lease->user);
}

const char *lease_gpu_ids(const Wire__Lease *lease)
{
    const char *ids = "";

    for (size_t i = 0; i < lease->n_gpus; i++)
        ids = format("%s%s%s", ids, i > 0 ? "," : "", lease->gpus[i]->id);
    return ids;
}

static bool same_gpu(const Wire__Lease *lease, size_t a, size_t b)
{
    return strcmp(lease->gpus[a]->pci, lease->gpus[b]->pci) == 0;
}

static unsigned long partition_number(const Wire__Lease *lease, size_t index)
{
    const char *dot = strchr(lease->gpus[index]->id, '.');

    return dot ? strtoul(dot + 1, NULL, 10) : 0;
}

const char *describe_gpus(const Wire__Lease *lease)
{
    const char *text = lease->n_gpus == 1 ? "GPU " : "GPUs ";

    for (size_t first = 0, last = 0; first < lease->n_gpus; first = ++last) {
        while (last + 1 < lease->n_gpus && same_gpu(lease, last, last + 1) &&
               partition_number(lease, last) + 1 == partition_number(lease, last + 1))
            last++;
        text = format("%s%s%s", text, first > 0 ? "," : "", lease->gpus[first]->id);
        if (last > first)
            text = format("%s-%s", text, lease->gpus[last]->id);
    }
    return text;
}

const char *describe_expiry(const Wire__Lease *lease)
{
    if (!lease->has_expires_at)
        return "until released";
    return format("until %s (%s left)", clock_time(lease->expires_at), time_between(realtime_ms(), lease->expires_at));
}

static const char *with_note(const char *text, const Wire__Lease *lease)
{
    return lease->note && *lease->note ? format("%s: \"%s\"", text, lease->note) : text;
}

const char *describe_lease(const Wire__Lease *lease)
{
    const char *text = lease_user(lease);

    if (lease->has_since_at)
        text = format("%s since %s (%s)", text, clock_time(lease->since_at), time_since(lease->since_at));
    if (lease->has_expires_at)
        text = format("%s, %s", text, describe_expiry(lease));
    if (lease->has_idle_since_at)
        text = format("%s, idle %s", text, time_since(lease->idle_since_at));
    text = format("%s, %s%s lease %" PRIu64, text, lease->shared ? "shared " : "", lease_kind_word(lease->kind),
                  lease->id);
    if (lease->has_weight)
        text = format("%s, weight %u, %s", text, lease->weight, lease->paused ? "paused" : "its turn");
    if (lease->has_inside)
        text = format("%s inside %" PRIu64, text, lease->inside);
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
    return with_note(format("%s, %s lease %" PRIu64, text, lease_kind_word(lease->kind), lease->id), lease);
}
