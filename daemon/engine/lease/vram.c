#include "daemon/engine/lease/vram.h"

#include "common/base/quantity.h"
#include "daemon/engine/core/devices.h"
#include "daemon/engine/core/engine.h"
#include "daemon/engine/lease/verification.h"
#include "daemon/loop/log.h"

#include <assert.h>
#include <inttypes.h>

enum {
    BYTES_PER_MS = 1 << 20 /* the slowest wipe that is waited for */
};

bool vram_may_be_wiped(const struct device *device)
{
    return !device->engine->host.options.root[0] &&
           (device->model->facts.clean != CLEAN_OFF || device->model->clean_ordered);
}

bool vram_needs_wipe(struct device *device, const struct tenant *tenant)
{
    struct engine *engine = device->engine;
    const struct gpu *gpu = device->gpu->probed;

    if (device_has_fence(device) &&
        device->gpu->exempt_opens_at_wipe != (gpu ? gate_exempt_opens_of_gpu(&engine->host.gate, gpu) : 0))
        policy_vram_is(engine->policy, device->model, DIRTY_UNKNOWN);
    return tenant ? vram_holds_anothers_data(engine->policy, device->slot, tenant->id)
                  : device->model->vram == DIRTY_UNKNOWN;
}

bool vram_holds_up(const struct device *device, bool wipes)
{
    struct engine *engine = device->engine;
    struct device_set siblings = devices_of_gpu(engine->policy, device->slot);
    bool waits = device->gpu->wiping;

    FOR_EACH_DEVICE(slot, &siblings) {
        const struct device *sibling = engine->state->devices[slot];

        waits |= wipes && sibling->work.cleaning && !sibling->model->awaiting_release;
    }
    engine->due.wipe_waiters |= waits;
    return waits;
}

/* Its tenant may be running: it has been let in, or its admission has begun. */
static bool is_running(const struct device *device, const struct policy_lease *except)
{
    const struct policy_device *model = device->model;

    return model->awaiting_release ||
           (model->lease && model->lease != except && device->work.admitted_generation == model->generation);
}

uint64_t vram_begin_wipe(struct device *device, const struct policy_lease *lease, struct wipe_plan *plan)
{
    struct engine *engine = device->engine;
    const struct policy_device *model = device->model;
    struct device_set siblings = devices_of_gpu(engine->policy, device->slot);

    assert(!device->gpu->wiping);
    device->gpu->wiping = true;
    *plan = (struct wipe_plan){.wanted = true,
                               .returning =
                                   lease && model->last_lease_id && model->last_tenant.id == lease->request.tenant.id,
                               /* A whole GPU with no cleaner passes to no second user anyway. */
                               .strict = device_must_be_clean(engine->policy, model) &&
                                         (device_has_cleaner(model) || model->facts.partitioned),
                               .allocation = device->gpu->verification.allocation,
                               .instance = device->instance};
    FOR_EACH_DEVICE(slot, &siblings)
        if (slot != device->slot && is_running(engine->state->devices[slot], lease))
            plan->running |= 1U << slot % PARTITIONS_PER_GPU;
    return time_after(engine->state->config.clean_timeout_ms, gpu_slot_vram_bytes(device->gpu) / BYTES_PER_MS);
}

static void log_wipe(const char *id, const struct wipe_record *record)
{
    const struct wipe *wipe = &record->wipe;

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

void vram_end_wipe(struct device *device, const struct wipe_plan *plan, const struct wipe_result *result)
{
    struct policy *policy = device->engine->policy;
    struct gpu_slot *gpu = device->gpu;

    if (!plan->wanted)
        return;
    gpu->wiping = false;
    verification_take_allocation(device, result->allocation);
    if (result->failure.text[0])
        log_message(LOG_ERR, "GPU %s: %s", device->model->facts.id, result->failure.text);
    /* A device that was replaced meanwhile has a history of its own. */
    if (!result->ran || device->instance != plan->instance || !device->model->facts.usable)
        return;
    gpu->last_wipe = (struct wipe_record){result->wipe, result->stranded, wall_time(policy->now)};
    log_wipe(device->model->facts.id, &gpu->last_wipe);
    if (!result->alone || result->wipe.unwiped)
        return;

    struct device_set siblings = devices_of_gpu(policy, device->slot);
    gpu->exempt_opens_at_wipe = result->exempt_opens;
    FOR_EACH_DEVICE(slot, &siblings)
        if (policy->devices[slot].holders == HOLDERS_NONE)
            policy_vram_is(policy, &policy->devices[slot], DIRTY_NONE);
}
