#include "client/cli/history/running.h"

#include "client/ipc/words.h"
#include "client/output/output.h"
#include "common/base/clock.h"

static struct json_span span_of(const char *text)
{
    return (struct json_span){text, strlen(text)};
}

static const char *keep(struct arena *arena, const char *original)
{
    return original ? must(arena_copy_text(arena, original)) : NULL;
}

static double share_of(const Wire__Status *status, const Wire__Unit *device)
{
    size_t siblings = 0;

    for (size_t i = 0; i < status->n_gpus; i++)
        siblings += strcmp(status->gpus[i]->pci, device->pci) == 0;
    return 1.0 / (double)(siblings ? siblings : 1);
}

static void take_running_pods(struct tracked *entry, const Wire__Pod *pod)
{
    entry->lease.kube_namespace = keep(&entry->arena, pod->kube_namespace);
    entry->lease.claim = keep(&entry->arena, pod->claim);
    tracked_add_pod(entry, keep(&entry->arena, pod->name));
    for (size_t i = 0; i < pod->n_names; i++)
        tracked_add_pod(entry, keep(&entry->arena, pod->names[i]));
}

/* Takes a running lease from the status, since the record of its grant may have been dropped. */
static void take_running(struct window *window, const Wire__Lease *now, const Wire__Unit *device)
{
    struct tracked *entry = window_find(window, span_of(window->this_boot), now->id);
    int partition = device->has_partition ? (int)device->partition : -1;

    if (!entry) {
        entry = window_add(window, span_of(window->this_boot), now->id);
        entry->lease.since_at = now->since_at;
        entry->lease.inside = now->inside;
        entry->lease.uid = now->has_uid ? (int64_t)now->uid : -1;
        entry->lease.user = keep(&entry->arena, now->user);
        entry->lease.kind = lease_kind_word(now->kind);
        entry->lease.note = keep(&entry->arena, now->note);
        if (now->pod)
            take_running_pods(entry, now->pod);
    }

    struct past_lease *lease = &entry->lease;
    if (lease->state == PAST_ENDED)
        return;
    lease->state = PAST_RUNNING;
    lease->has_used_ms = now->has_used_ms;
    lease->used_ms = now->used_ms;
    lease->until_at = realtime_ms();
    lease->held_ms =
        ms_between(now->since_at, lease->until_at); /* the daemon gives that by the clock as it is set now */
    for (size_t i = 0; i < lease->gpu_count; i++)
        if (strcmp(lease->gpus[i].pci, device->pci) == 0 &&
            (lease->gpus[i].partition == partition || lease->gpus[i].partition < 0))
            return;

    struct past_gpu *gpus = must(arena_alloc(&entry->arena, (lease->gpu_count + 1) * sizeof(*gpus)));
    for (size_t i = 0; i < lease->gpu_count; i++)
        gpus[i] = lease->gpus[i];
    gpus[lease->gpu_count++] = (struct past_gpu){
        .id = device->id, .pci = device->pci, .partition = partition, .share = share_of(window->past->status, device)};
    lease->gpus = gpus;
}

static void take_spell(const struct window *window, uint64_t id)
{
    struct tracked *entry = window_find(window, span_of(window->this_boot), id);

    if (!entry || entry->lease.state == PAST_ENDED)
        return;
    entry->lease.state = PAST_RUNNING;
    entry->lease.until_at = realtime_ms();
    entry->lease.held_ms = ms_between(entry->lease.since_at, entry->lease.until_at);
}

void running_take(struct window *window)
{
    const struct past *past = window->past;

    for (size_t i = 0; past->status && i < past->status->n_gpus; i++) {
        const Wire__Unit *device = past->status->gpus[i];

        if (device->has_spell)
            take_spell(window, device->spell);
        for (size_t j = 0; j < device->n_leases; j++) {
            const Wire__Lease *lease = device->leases[j];

            if (lease->state == WIRE__LEASE__STATE__ACTIVE &&
                (!past->own_only || (lease->has_uid && lease->uid == past->uid)))
                take_running(window, lease, device);
        }
    }
}
