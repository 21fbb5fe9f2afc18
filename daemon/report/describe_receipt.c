#include "daemon/report/describe_receipt.h"

#include "daemon/state/device.h"
#include "daemon/store/protobuf.h"

#include <sys/utsname.h>

Wire__Wipe *describe_wipe(struct arena *arena, const struct wipe_record *record)
{
    Wire__Wipe *message = record->ended_at ? arena_new_message(arena, &wire__wipe__descriptor) : NULL;

    if (!message)
        return NULL;
    message->vram_bytes = record->wipe.total;
    message->wiped_bytes = record->wipe.wiped;
    message->reserved_bytes = record->wipe.reserved;
    message->unwiped_bytes = record->wipe.unwiped;
    message->stranded_bytes = record->stranded;
    message->gds_bytes = record->wipe.gds;
    message->ended_at = record->ended_at;
    message->took_ms = record->wipe.took_ms;
    return message;
}

static const char *why_not_wiped(const struct wipe_record *record)
{
    if (record->stranded)
        return "some VRAM could not be wiped, as a buffer there has outlived its lease";
    return record->wipe.unwiped ? "some VRAM could not be wiped, as others were using the GPU"
                                : "VRAM has not been wiped since somebody else used the GPU";
}

static char *describe_shortfall(struct arena *arena, const struct receipt *receipt, bool joined_others)
{
    const char *const parts[] = {
        receipt->taken ? NULL : "the lease began under a release that kept no receipt",
        receipt->shortfalls & SHORT_OF_HANDOVER
            ? "its user was running there already, so nothing was cleaned under them"
            : NULL,
        receipt->cleaning_off ? "it has Clean=off" : NULL,
        receipt->shortfalls & SHORT_OF_FENCE ? "it is not fenced, so anyone may have used it since" : NULL,
        receipt->shortfalls & SHORT_OF_CLEAN ? "LDS and registers were not cleaned" : NULL,
        receipt->shortfalls & SHORT_OF_CANARY ? "no canary vouches for its cleaning" : NULL,
        receipt->shortfalls & SHORT_OF_WIPE ? why_not_wiped(&receipt->wipe) : NULL,
        joined_others ? "the lease joined other users there, and VRAM was not wiped in between" : NULL,
    };
    char text[REASON_SIZE] = "";

    for (size_t i = 0; i < sizeof(parts) / sizeof(*parts); i++)
        if (parts[i])
            TEXT_APPEND(text, "%s%s", text[0] ? "; " : "", parts[i]);
    return text[0] ? arena_copy_text(arena, text) : NULL;
}

static void describe_hardware(struct arena *arena, const struct device *device, Wire__GpuReceipt *message)
{
    const struct gpu *gpu = device->gpu->probed;
    struct utsname system = {0};
    char firmware[64] = "";

    uname(&system);
    for (size_t i = 0; gpu && i < FIRMWARE_COUNT; i++)
        if (gpu->firmware[i])
            TEXT_APPEND(firmware, "%s%s %u", firmware[0] ? ", " : "", firmware_name(i), gpu->firmware[i]);
    message->id = device->model->facts.id;
    message->pci = device->gpu->pci;
    message->kernel = arena_copy_text(arena, system.release);
    message->firmware = arena_copy_text(arena, firmware[0] ? firmware : "unknown");
    message->serial = gpu && gpu->serial[0] ? (char *)gpu->serial : NULL;
}

static void describe_gpu(struct arena *arena, const struct lease *lease, const struct device *device,
                         Wire__GpuReceipt *message)
{
    static const char *const levels[] = {
        [CLEANING_NONE] = "none", [CLEANING_SCRUB] = "scrub", [CLEANING_FIRMWARE] = "firmware"};
    const struct receipt *receipt = &device->receipt;

    describe_hardware(arena, device, message);
    message->cleaning = (char *)(receipt->cleaning_off ? "off" : levels[receipt->cleaning]);
    if (receipt->left_at)
        WIRE_SET(message, left_at, receipt->left_at);
    if (receipt->cleaned_at)
        WIRE_SET(message, cleaned_at, receipt->cleaned_at);
    if (receipt->verified_at)
        WIRE_SET(message, verified_at, receipt->verified_at);
    message->wipe = describe_wipe(arena, &receipt->wipe);
    message->vram_bytes = message->wipe ? message->wipe->vram_bytes : gpu_slot_vram_bytes(device->gpu);
    WIRE_SET(message, vram_own, receipt->vram_own);
    message->shortfall = describe_shortfall(arena, receipt, lease->joined_others);
}

Wire__Receipt *describe_receipt(struct arena *arena, const struct state *state, const struct lease *lease)
{
    const struct policy_lease *model = &lease->model;
    Wire__Receipt *message = arena_new_message(arena, &wire__receipt__descriptor);

    if (!message)
        return NULL;
    message->lease = model->id;
    message->gpus = arena_alloc(arena, device_set_count(&model->devices) * sizeof(void *));
    FOR_EACH_DEVICE(slot, &model->devices) {
        Wire__GpuReceipt *gpu = arena_new_message(arena, &wire__gpu_receipt__descriptor);
        if (arena->exhausted)
            return NULL;
        describe_gpu(arena, lease, state->devices[slot], gpu);
        message->gpus[message->n_gpus++] = gpu;
    }
    return message;
}
