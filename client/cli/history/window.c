#include "client/cli/history/window.h"

#include "client/output/output.h"
#include "common/base/clock.h"

#include <assert.h>
#include <search.h>
#include <stdlib.h>

uint64_t ms_between(uint64_t then, uint64_t now)
{
    return now > then ? now - then : 0;
}

struct json_span span_copy(struct arena *arena, struct json_span span)
{
    if (span.start)
        span.start = memcpy(must(arena_alloc(arena, span.length + 1)), span.start, span.length);
    return span;
}

const char *span_text(struct arena *arena, struct json_span string)
{
    char *copy = string.start ? must(arena_alloc(arena, string.length + 1)) : NULL;

    if (copy)
        json_unescape(string, copy);
    return copy;
}

static int compare_numbers(uint64_t left, uint64_t right)
{
    return (left > right) - (left < right);
}

static int compare_spans(struct json_span left, struct json_span right)
{
    return left.length != right.length ? compare_numbers(left.length, right.length)
                                       : memcmp(left.start, right.start, left.length);
}

static int by_id(const void *first, const void *second)
{
    const struct tracked *left = first;
    const struct tracked *right = second;

    return left->lease.id != right->lease.id ? compare_numbers(left->lease.id, right->lease.id)
                                             : compare_spans(left->boot, right->boot);
}

static int by_address(const void *first, const void *second)
{
    const struct past_device *left = first;
    const struct past_device *right = second;

    return left->partition != right->partition ? left->partition - right->partition
                                               : compare_spans(left->pci, right->pci);
}

struct tracked *window_find(const struct window *window, struct json_span boot, uint64_t id)
{
    struct tracked **found = tfind(&(struct tracked){.lease.id = id, .boot = boot}, &window->latest, by_id);

    return found ? *found : NULL;
}

struct tracked *window_add(struct window *window, struct json_span boot, uint64_t id)
{
    struct arena arena = ARENA(SIZE_MAX);
    struct tracked *entry = must(arena_alloc(&arena, sizeof(*entry)));

    entry->arena = arena;
    entry->boot = span_copy(&entry->arena, boot);
    entry->lease = (struct past_lease){.id = id, .boot = span_text(&entry->arena, boot), .state = PAST_UNRECORDED};
    entry->first_round = window->round;
    if (window->count == window->room) {
        window->room = 2 * window->room + 1;
        window->entries = must(reallocarray(window->entries, window->room, sizeof(struct tracked *)));
    }
    window->entries[window->count++] = entry;
    *(struct tracked **)must(tsearch(entry, &window->latest, by_id)) = entry;
    return entry;
}

struct past_device *window_device(struct window *window, const struct record_gpu *gpu)
{
    struct past_device key = {.pci = gpu->pci, .partition = gpu->partition};
    struct past_device **found = tfind(&key, &window->devices, by_address);

    if (found)
        return *found;

    struct past_device *device = must(malloc(sizeof(*device) + key.pci.length));
    *device = key;
    device->pci.start = memcpy(device + 1, key.pci.start, key.pci.length);
    must(tsearch(device, &window->devices, by_address));
    return device;
}

void use_end(struct use *use)
{
    if (use->entry)
        LIST_REMOVE(use, link);
    use->entry = NULL;
}

/* The first pod of a claim joins like the rest, and is listed already. */
void tracked_add_pod(struct tracked *entry, const char *name)
{
    struct past_lease *lease = &entry->lease;
    size_t count = lease->pod_count;

    if (!name || (count > 0 && strcmp(lease->pods[0], name) == 0))
        return;
    if ((count & (count - 1)) == 0) {
        const char **pods = must(arena_alloc(&entry->arena, (count ? 2 * count : 1) * sizeof(*pods)));

        for (size_t i = 0; i < count; i++)
            pods[i] = lease->pods[i];
        lease->pods = pods;
    }
    lease->pods[lease->pod_count++] = name;
}

void window_end_boot(struct window *window)
{
    for (size_t i = 0; window->boot && i < window->count; i++) {
        if (json_is(window->entries[i]->boot, window->boot)) {
            window->entries[i]->boot_end_at = window->at;
            window->entries[i]->boot_end_uptime_ms = window->uptime_ms;
        }
    }
    free(window->boot);
    window->boot = NULL;
}

void window_note_time(struct window *window, const struct record *record)
{
    if (!window->boot || !json_is(record->boot, window->boot)) {
        window_end_boot(window);
        window->boot = must(strndup(record->boot.start, record->boot.length));
    }
    window->at = record->at;
    window->uptime_ms = record->uptime_ms;
    if (!window->past->first_at)
        window->past->first_at = record->at;
}

static void settle_end(const struct window *window, struct tracked *entry)
{
    struct past_lease *lease = &entry->lease;
    bool of_this_boot = json_is(entry->boot, window->this_boot);

    if (lease->state != PAST_UNRECORDED)
        return;
    if (of_this_boot && lease->until_at >= window->past->asked_at && lease->until_at <= realtime_ms() + 1000) {
        lease->state = PAST_RUNNING; /* it began after the status was taken */
        return;
    }
    /* If its GPU was cleaned, it had ended, and only the record of that is lost. */
    for (size_t i = 0; i < lease->gpu_count; i++)
        if (lease->gpus[i].handled_at)
            return;
    if (of_this_boot)
        return;
    lease->state = PAST_REBOOTED;
    lease->until_at = entry->boot_end_at;
    lease->held_ms = entry->granted_uptime_ms && entry->boot_end_uptime_ms
                         ? ms_between(entry->granted_uptime_ms, entry->boot_end_uptime_ms)
                         : ms_between(lease->since_at, lease->until_at);
}

/* Whether the lease can be printed: no more of its records will come, and older leases have had a round to end in. */
static bool may_leave(const struct window *window, const struct tracked *entry)
{
    bool complete = !entry->lease.command || entry->lease.has_exit_status;

    if (entry->first_round == window->round)
        return false;
    if (entry->lease.state != PAST_ENDED)
        return entry->boot_end_at && !json_is(entry->boot, window->this_boot) && !json_is(entry->boot, window->boot);
    for (size_t i = 0; i < entry->use_count; i++)
        complete &= !entry->uses[i].entry;
    return complete || entry->last_round < window->round;
}

static int by_beginning(const void *first, const void *second)
{
    const struct past_lease *left = &(*(struct tracked *const *)first)->lease;
    const struct past_lease *right = &(*(struct tracked *const *)second)->lease;

    return left->since_at != right->since_at ? compare_numbers(left->since_at, right->since_at)
                                             : compare_numbers(left->id, right->id);
}

static void free_entry(struct window *window, struct tracked *entry)
{
    struct arena arena = entry->arena;

    assert(entry->use_count <= entry->lease.gpu_count);
    for (size_t i = 0; i < entry->use_count; i++)
        use_end(&entry->uses[i]);
    if (window_find(window, entry->boot, entry->lease.id) == entry)
        tdelete(entry, &window->latest, by_id);
    arena_free(&arena);
}

void window_move(struct window *window)
{
    size_t kept = 0;

    if (window->count > 0)
        qsort(window->entries, window->count, sizeof(struct tracked *), by_beginning);
    for (size_t i = 0; i < window->count; i++) {
        struct tracked *entry = window->entries[i];

        if (!window->done && !may_leave(window, entry)) {
            window->entries[kept++] = entry;
            continue;
        }
        settle_end(window, entry);
        if (window->visitor->lease)
            window->visitor->lease(window->visitor->context, &entry->lease);
        free_entry(window, entry);
    }
    window->count = kept;
    window->round++;
}

void window_free(struct window *window)
{
    while (window->count > 0)
        free_entry(window, window->entries[--window->count]);
    free(window->entries);
    tdestroy(window->devices, free);
}
