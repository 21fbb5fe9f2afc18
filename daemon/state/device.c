#include "daemon/state/device.h"

#include "common/base/hash.h"
#include "daemon/host/gate/gate.h"
#include "daemon/loop/wall_clock.h"
#include "daemon/policy/tenant_id.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

struct device *device_get(struct state *state, unsigned slot)
{
    assert(slot < DEVICE_SLOTS);
    if (state->devices[slot])
        return state->devices[slot];

    struct device *device = calloc(1, sizeof(*device));
    if (!device)
        return NULL;
    device->model = &state->policy.devices[slot];
    device->gpu = &state->gpus[gpu_slot_of(slot)];
    device->slot = slot;
    device->exempt_opens_at_clean = EXEMPT_OPENS_UNKNOWN;
    policy_device_added(&state->policy, device->model);
    state->devices[slot] = device;
    return device;
}

void devices_free(struct state *state)
{
    for (unsigned slot = 0; slot < DEVICE_SLOTS; slot++) {
        struct device *device = state->devices[slot];

        if (!device)
            continue;
        timer_stop(&device->work.deadline);
        timer_stop(&device->work.rescan);
        free(device->isolation_failure);
        free(device->processes);
        free(device);
    }
}

struct gpu_slot *gpu_slot_find(struct state *state, const char *pci)
{
    for (unsigned i = 0; i < GPU_SLOTS; i++)
        if (strcmp(state->gpus[i].pci, pci) == 0)
            return &state->gpus[i];
    return NULL;
}

uint64_t gpu_slot_vram_bytes(const struct gpu_slot *gpu)
{
    uint64_t bytes = 0;

    for (uint32_t i = 0; gpu->probed && i < gpu->probed->partition_count; i++)
        bytes += gpu->probed->partitions[i].vram_bytes;
    return bytes;
}

struct tenant spell_tenant(const struct spell *spell)
{
    struct tenant tenant = {.id = hash_bytes(spell->driver, strlen(spell->driver)) | TENANT_SERVICE};

    TEXT_FORMAT(tenant.name, "%s", spell->driver);
    return tenant;
}

const struct partition *device_partition(const struct device *device)
{
    const struct gpu *gpu = device->gpu->probed;

    for (uint32_t i = 0; gpu && i < gpu->partition_count; i++)
        if (gpu->partitions[i].index == device->slot % PARTITIONS_PER_GPU)
            return &gpu->partitions[i];
    return NULL;
}

bool device_failed_canary(const struct device *device)
{
    return device->model->facts.cleaning == CLEANING_FIRMWARE &&
           (device->model->canary_failed || device->gpu->verification.report.result == VERIFY_FAILED);
}

static bool rules_allow_cleaning(const struct policy_device *model)
{
    return (model->facts.clean != CLEAN_OFF || model->clean_ordered) &&
           (model->facts.clean != CLEAN_FIRMWARE || model->facts.cleaning == CLEANING_FIRMWARE);
}

bool device_needs_canary(const struct state *state, const struct device *device)
{
    const struct device_facts *facts = &device->model->facts;
    const struct verification *verification = &device->gpu->verification;
    const struct gpu *gpu = device->gpu->probed;

    if (!gpu || !gpu->has_shaders || state->options->root[0] || !rules_allow_cleaning(device->model))
        return false;
    if (device->canary_ordered || device_failed_canary(device))
        return true;
    if (facts->cleaning == CLEANING_NONE)
        return false;
    return facts->verify == VERIFY_ALWAYS ||
           (facts->verify == VERIFY_FIRST && (verification->report.result == VERIFY_UNTRIED || verification->stale));
}

const char *device_unverified_reason(const struct state *state, const struct device *device)
{
    const struct policy_device *model = device->model;
    const struct gpu *gpu = device->gpu->probed;

    if (!gpu || !gpu->usable || model->facts.mode == MODE_IGNORE)
        return "";
    if (!gpu->has_shaders)
        return gpu->shaders_remark;
    if (!rules_allow_cleaning(model))
        return model->facts.clean == CLEAN_OFF ? "it has Clean=off" : "Clean=firmware does not use the scrub";
    if (model->facts.verify == VERIFY_OFF)
        return "it has Verify=off";
    if (!device_is_fenced(&state->policy, model))
        return "anyone may use it, so a canary runs only at a clean during which nobody has it open";
    return "";
}

const char *device_uncleaned_reason(const struct device *device)
{
    const struct policy_device *model = device->model;

    if (!device_has_cleaner(model))
        return model->facts.cleaner_remark;
    if (device_reason(model)[0])
        return device_reason(model);
    return device->clean_failure[0] ? device->clean_failure : "it changed meanwhile; try again";
}

void device_take_receipt(const struct state *state, struct device *device, const struct policy_lease *lease)
{
    const struct policy_device *model = device->model;
    const struct verification *verification = &device->gpu->verification;
    bool wiped = !lease->adopts && !vram_holds_anothers_data(&state->policy, device->slot, lease->request.tenant.id);
    bool cleaned = !lease->adopts && device_may_clean(model) && device->cleaned_at && !device->clean_failure[0];
    bool verified = verification->report.result == VERIFY_PASSED && !device_failed_canary(device);

    device->receipt = (struct receipt){
        .taken = true,
        .cleaning = cleaned ? model->facts.cleaning : CLEANING_NONE,
        .cleaning_off = model->facts.clean == CLEAN_OFF,
        .left_at = model->left_at && !lease->adopts ? wall_time(model->left_at) : 0,
        .cleaned_at = cleaned ? device->cleaned_at : 0,
        .verified_at = verification->verified_at,
        .wipe = device->gpu->last_wipe,
        .vram_own = wiped && model->vram == DIRTY_TENANT,
        .shortfalls = (device_is_fenced(&state->policy, model) ? 0U : SHORT_OF_FENCE) |
                      (cleaned ? 0U : SHORT_OF_CLEAN) | (verified ? 0U : SHORT_OF_CANARY) |
                      (wiped ? 0U : SHORT_OF_WIPE) | (lease->adopts ? SHORT_OF_HANDOVER : 0U),
    };
}
