#include "daemon/tasks/clean/wipe.h"

#include "common/base/quantity.h"
#include "daemon/policy/policy.h"
#include "daemon/tasks/clean/registers.h"
#include "daemon/tasks/clean/scrub_runner.h"

#include <errno.h>

enum {
    TRIES = 3
};

/* The daemon hears of an exempt process on an idle partition only at that partition's next grant, so all are searched.
 */
int wipe_find_neighbours(const struct target *target, const struct wipe_plan *plan, struct wipe_result *result,
                         struct error *error)
{
    const struct gpu *gpu = target->gpu;
    struct holder_search search = target->search;
    struct proc_scan scan = {0};
    int r = 0;

    /* Counted before the wipe: an open during the wipe then counts as one after it. */
    result->exempt_opens = gate_exempt_opens_of_gpu(search.gate, gpu);
    result->running = plan->running;
    for (uint32_t i = 0; r == 0 && i < gpu->partition_count; i++) {
        unsigned bit = 1U << gpu->partitions[i].index;
        struct holders holders = {0};

        if (result->running & bit)
            continue;
        search.partition = &gpu->partitions[i];
        r = holders_find(&search, &scan, &holders, error);
        if (holders.of_kind[HOLDER_MONITOR])
            result->exempt_opens = EXEMPT_OPENS_UNKNOWN;
        /* Without a fence, root's compositor looks like a monitor too. */
        if (holders_named(&holders) || (!target->device->fenced && holders.of_kind[HOLDER_MONITOR]))
            result->running |= bit;
        holders_free(&holders);
    }
    proc_scan_free(&scan);
    result->alone = !result->running;
    return r;
}

/* A partition's tenant may have its share. Whoever uses this device without a lease is left half of it. */
static uint64_t neighbours_bytes(const struct target *target, unsigned running)
{
    const struct gpu *gpu = target->gpu;
    uint64_t bytes = 0;

    for (const struct partition *each = gpu->partitions; each < gpu->partitions + gpu->partition_count; each++) {
        if (gpu->memory_uncapped)
            bytes += each->vram_bytes;
        else if (running >> each->index & 1)
            bytes += each->vram_bytes / (each == target->partition ? 2 : 1);
    }
    return bytes;
}

static int wipe_until_undisturbed(const struct target *target, struct wipe_result *result, struct error *error)
{
    for (int tries = 1;; tries++) {
        int r = result->alone ? wipe_all(target->root, target->gpu, &result->wipe, error)
                              : wipe_beside(target->root, target->gpu, target->partition,
                                            neighbours_bytes(target, result->running), &result->wipe, error);
        if (r == 0 ? !result->wipe.disturbed || tries >= TRIES : !clean_is_worth_repeating(target, r, tries))
            return r;
    }
}

int wipe_run(const struct target *target, const struct wipe_plan *plan, struct wipe_result *result, struct error *error)
{
    /* Another partial wipe would keep nothing from a tenant who has been here with the same data. */
    if (plan->returning && !result->alone && (!plan->strict || plan->allocation == ALLOCATION_CLEARS))
        return 0;

    int r = wipe_until_undisturbed(target, result, error);
    if (r < 0) {
        error_set(error, r, "its VRAM could not be wiped: %s", error->text);
        result->failure = *error;
        return plan->strict ? r : 0;
    }
    result->ran = true;
    result->stranded = result->alone && result->exempt_opens != EXEMPT_OPENS_UNKNOWN ? result->wipe.unwiped : 0;
    if (!plan->strict || (result->alone && !result->wipe.unwiped))
        return 0;
    result->allocation = scrub_probe_allocation(target, plan->allocation);
    if (result->allocation == ALLOCATION_CLEARS)
        return 0;
    return error_set(error, result->alone ? -EIO : -EBUSY,
                     "%s of its VRAM could not be wiped, as %s, and " VRAM_UNCLEARED_REASON,
                     size_format(result->wipe.unwiped).text,
                     result->alone ? "a process keeps a buffer there" : "another partition is in use");
}
