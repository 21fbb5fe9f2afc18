#include "daemon/state/receipt.h"

#include "daemon/report/describe.h"
#include "daemon/state/device.h"

#include <sys/utsname.h>

void receipt_take(struct station *station, const struct tenant *tenant)
{
    const struct policy *policy = &station->server->policy;
    const struct policy_device *device = station->device;
    const struct proof *proof = proof_of(station);
    bool wiped = !vram_holds_anothers_data(policy, device_slot(policy, device), tenant->id);
    bool cleaned = device_may_clean(device) && station->cleaned_at && !station->clean_failure[0];
    bool verified = proof->finding.verdict == VERDICT_VERIFIED && !station_is_doubted(station);

    station->receipt = (struct receipt){
        .taken = true,
        .cleaning = cleaned ? device->facts.cleaning : CLEANING_NONE,
        .cleaning_off = device->facts.clean == CLEAN_OFF,
        .left_at = device->left_at ? wall_time(device->left_at) : 0,
        .cleaned_at = cleaned ? station->cleaned_at : 0,
        .verified_at = proof->verified_at,
        .wipe = station_gpu(station)->last_wipe,
        .vram_own = wiped && device->vram == DIRTY_TENANT,
        .shortfalls = (device_is_fenced(policy, device) ? 0U : SHORT_OF_FENCE) | (cleaned ? 0U : SHORT_OF_CLEAN) |
                      (verified ? 0U : SHORT_OF_CANARY) | (wiped ? 0U : SHORT_OF_WIPE),
    };
}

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

static void describe_station(struct arena *arena, const struct station *station, Wire__GpuReceipt *message)
{
    const struct gpu *gpu = station_gpu(station)->gpu;
    struct utsname system = {0};
    char firmware[64] = "";

    uname(&system);
    for (size_t i = 0; gpu && i < FIRMWARE_COUNT; i++)
        if (gpu->firmware[i])
            TEXT_APPEND(firmware, "%s%s %u", firmware[0] ? ", " : "", firmware_name(i), gpu->firmware[i]);
    message->id = station->device->facts.id;
    message->pci = station_gpu(station)->pci;
    message->kernel = arena_copy_text(arena, system.release);
    message->firmware = arena_copy_text(arena, firmware[0] ? firmware : "unknown");
    message->serial = gpu && gpu->serial[0] ? (char *)gpu->serial : NULL;
}

static void describe_gpu(struct arena *arena, const struct tenancy *tenancy, const struct station *station,
                         Wire__GpuReceipt *message)
{
    static const char *const levels[] = {
        [CLEANING_NONE] = "none", [CLEANING_SCRUB] = "scrub", [CLEANING_FIRMWARE] = "firmware"};
    const struct receipt *receipt = &station->receipt;

    describe_station(arena, station, message);
    message->cleaning = (char *)(receipt->cleaning_off ? "off" : levels[receipt->cleaning]);
    if (receipt->left_at)
        WIRE_SET(message, left_at, receipt->left_at);
    if (receipt->cleaned_at)
        WIRE_SET(message, cleaned_at, receipt->cleaned_at);
    if (receipt->verified_at)
        WIRE_SET(message, verified_at, receipt->verified_at);
    message->wipe = describe_wipe(arena, &receipt->wipe);
    message->vram_bytes = message->wipe ? message->wipe->vram_bytes : station_vram_bytes(station);
    WIRE_SET(message, vram_own, receipt->vram_own);
    message->shortfall = describe_shortfall(arena, receipt, tenancy->joined_others);
}

Wire__Receipt *describe_receipt(struct arena *arena, const struct tenancy *tenancy)
{
    const struct policy_lease *lease = &tenancy->lease;
    Wire__Receipt *message = arena_new_message(arena, &wire__receipt__descriptor);

    if (!message)
        return NULL;
    message->lease = lease->id;
    message->gpus = arena_alloc(arena, device_set_count(&lease->devices) * sizeof(void *));
    FOR_EACH_DEVICE(slot, &lease->devices) {
        Wire__GpuReceipt *gpu = arena_new_message(arena, &wire__gpu_receipt__descriptor);
        if (arena->exhausted)
            return NULL;
        describe_gpu(arena, tenancy, tenancy->server->stations[slot], gpu);
        message->gpus[message->n_gpus++] = gpu;
    }
    return message;
}
