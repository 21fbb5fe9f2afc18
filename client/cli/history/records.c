#include "client/cli/history/records.h"

#include "client/output/output.h"

#include <errno.h>

static struct past_gpu read_gpu(struct arena *arena, const struct record_gpu *gpu)
{
    return (struct past_gpu){
        .id = span_text(arena, gpu->id),
        .pci = span_text(arena, gpu->pci),
        .partition = gpu->partition,
        .share = gpu->partitions ? 1.0 / (double)gpu->partitions : 1.0,
        .receipt = span_copy(arena, gpu->receipt),
    };
}

static void take_gpus(struct window *window, const struct record *record, struct tracked *entry)
{
    struct past_lease *lease = &entry->lease;

    lease->gpu_count = record->gpu_count;
    lease->gpus = must(arena_alloc(&entry->arena, lease->gpu_count * sizeof(*lease->gpus)));
    entry->use_count = lease->inside ? 0 : lease->gpu_count; /* the cleaning follows the reservation */
    entry->uses = must(arena_alloc(&entry->arena, entry->use_count * sizeof(*entry->uses)));
    for (size_t i = 0; i < lease->gpu_count; i++)
        lease->gpus[i] = read_gpu(&entry->arena, &record->gpus[i]);
    for (size_t i = 0; i < entry->use_count; i++) {
        struct past_device *device = window_device(window, &record->gpus[i]);

        entry->uses[i] = (struct use){.entry = entry, .gpu = &lease->gpus[i]};
        LIST_INSERT_HEAD(&device->uses, &entry->uses[i], link);
    }
}

static void take_exit(struct tracked *entry, const struct record *record)
{
    if (!entry || !record->has_exit_status)
        return;
    entry->lease.has_exit_status = true;
    entry->lease.exit_status = record->exit_status;
    entry->lease.signal = record->signal;
}

/* A join and an end repeat all that their grant said, since the grant may have been dropped. */
static void take_lease(struct window *window, const struct record *record)
{
    struct tracked *entry = window_find(window, record->boot, record->lease);

    if (!entry || entry->lease.since_at != record->since_at) {
        entry = window_add(window, record->boot, record->lease);
        entry->lease.since_at = record->since_at;
        entry->lease.inside = record->inside;
        entry->lease.uid = record->uid;
        entry->lease.user = span_text(&entry->arena, record->user);
        entry->lease.kube_namespace = span_text(&entry->arena, record->kube_namespace);
        entry->lease.claim = span_text(&entry->arena, record->claim);
        entry->lease.kind = span_text(&entry->arena, record->kind);
        entry->lease.note = span_text(&entry->arena, record->note);
        entry->lease.command = span_text(&entry->arena, record->command);
        entry->granted_uptime_ms = record->uptime_ms;
        take_gpus(window, record, entry);
    }

    struct past_lease *lease = &entry->lease;
    if (lease->state == PAST_ENDED)
        return;
    if (record->event == RECORD_JOIN || lease->pod_count == 0)
        tracked_add_pod(entry, span_text(&entry->arena, record->pod));
    entry->last_round = window->round;
    lease->until_at = record->at;
    if (record->event != RECORD_END)
        return;
    lease->state = PAST_ENDED;
    lease->held_ms = record->has_held_ms ? record->held_ms : ms_between(lease->since_at, lease->until_at);
    lease->has_used_ms = record->has_used_ms;
    lease->used_ms = record->used_ms;
    take_exit(entry, record);
    lease->cause = span_text(&entry->arena, record->result);
    lease->reason = span_text(&entry->arena, record->reason);
}

static const char *reason_of(struct arena *arena, const struct record *record)
{
    return record->reason.start ? span_text(arena, record->reason) : "no reason was recorded";
}

static void note_outcome(struct arena *arena, struct past_gpu *gpu, const struct record *record)
{
    if (record->event == RECORD_CLEAN) {
        gpu->cleaned = span_text(arena, record->result);
        gpu->remark = span_text(arena, record->reason);
    } else if (record->event == RECORD_QUARANTINE) {
        gpu->quarantine = reason_of(arena, record);
    } else if (!gpu->drain) { /* an error's retired pages can drain it again, and must not hide the error */
        gpu->drain = reason_of(arena, record);
    }
    gpu->handled_at = record->at;
}

/* An outcome belongs with all the leases that had the GPU since it was last cleaned. */
static void take_outcome(struct window *window, const struct record *record, const struct record_gpu *gpu)
{
    struct use *next = record->lease ? LIST_FIRST(&window_device(window, gpu)->uses) : NULL;

    /* A GPU that another driver had whole may come back in partitions. */
    if (record->lease && !next)
        next = LIST_FIRST(&window_device(window, &(struct record_gpu){.pci = gpu->pci, .partition = -1})->uses);
    bool taken = false;

    for (struct use *use = next; use; use = next) {
        bool same_boot = json_same(use->entry->boot, record->boot);

        next = LIST_NEXT(use, link);
        if (same_boot)
            note_outcome(&use->entry->arena, use->gpu, record);
        if (!same_boot || record->event == RECORD_CLEAN)
            use_end(use);
        taken |= same_boot;
    }
    if (taken || !window->visitor->upkeep)
        return;

    struct arena arena = ARENA(SIZE_MAX);
    struct past_gpu upkeep = read_gpu(&arena, gpu);
    note_outcome(&arena, &upkeep, record);
    window->visitor->upkeep(window->visitor->context, &upkeep);
    arena_free(&arena);
}

static void take_trimmed(const struct window *window, const struct record *record)
{
    struct arena arena = ARENA(SIZE_MAX);

    window->visitor->trimmed(window->visitor->context, record->uid, span_text(&arena, record->user), record->at);
    arena_free(&arena);
}

int records_take(struct window *window, const struct record *record)
{
    if (record->event == RECORD_DONE) {
        window->done = true;
        window->past->skipped_lines += record->skipped_lines;
        return record->reason.start ? client_fail(-EIO, "gpuvaletd cannot read its history: %.*s; tell an admin",
                                                  (int)record->reason.length, record->reason.start)
                                    : 0;
    }
    window->past->withheld |= record->event == RECORD_WITHHELD;
    if (record->event != RECORD_DIGEST)
        window_note_time(window, record);
    if (record->event == RECORD_GRANT || record->event == RECORD_JOIN || record->event == RECORD_END)
        take_lease(window, record);
    if (record->event == RECORD_EXIT)
        take_exit(window_find(window, record->boot, record->lease), record);
    if (record_is_outcome(record))
        for (size_t i = 0; i < record->gpu_count; i++)
            take_outcome(window, record, &record->gpus[i]);
    if (record->event == RECORD_TRIMMED && window->visitor->trimmed)
        take_trimmed(window, record);
    return 0;
}
