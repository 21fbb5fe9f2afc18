#include "daemon/report/warnings.h"

#include <string.h>

static const struct policy_device *first_device_of(const struct state *state, unsigned order_index)
{
    const struct policy *policy = &state->policy;

    if (order_index > 0 && gpu_slot_of(policy->order[order_index - 1]) == gpu_slot_of(policy->order[order_index]))
        return NULL;
    return &policy->devices[policy->order[order_index]];
}

static bool on_the_bus(const struct state *state, const char *pci)
{
    for (uint32_t i = 0; i < state->machine.gpu_count; i++)
        if (strcmp(state->machine.gpus[i].pci, pci) == 0)
            return true;
    return false;
}

void warnings_list(const struct state *state, void (*say)(const char *text, void *context), void *context)
{
    char text[2 * REASON_SIZE];
    const char *pci;

    for (unsigned i = 0; i < state->policy.device_count; i++) {
        const struct policy_device *device = first_device_of(state, i);
        if (!device || !device->facts.usable || !device_is_fenced(&state->policy, device) ||
            device_has_cleaner(device) || device->facts.clean == CLEAN_OFF)
            continue;
        TEXT_FORMAT(
            text, "GPU %.*s cannot be cleaned%s (%s), %s", (int)strcspn(device->facts.id, "."), device->facts.id,
            device->facts.cleaning == CLEANING_SCRUB ? " as Clean=firmware demands" : "", device->facts.cleaner_remark,
            device->facts.clean == CLEAN_BEST_EFFORT ? "and Clean=best-effort passes it between users all the same"
            : device->dirty_state == DIRTY_UNKNOWN
                ? "and its history is unknown, so nobody can lease it until a reboot; Clean=best-effort allows it "
                  "anyway"
                : "so once used it passes to no other user until a reboot; Clean=best-effort allows it anyway");
        say(text, context);
    }
    for (size_t i = 0; (pci = config_gpu_section(&state->config, i)); i++) {
        TEXT_FORMAT(text, "the configuration has a section [GPU %s], and this host has no AMD GPU there", pci);
        if (!on_the_bus(state, pci))
            say(text, context);
    }
    for (uint32_t i = 0; i < state->machine.gpu_count; i++) {
        const struct gpu *gpu = &state->machine.gpus[i];
        struct gpu_settings settings;
        config_gpu_settings(&state->config, gpu->pci, false, &settings);
        TEXT_FORMAT(text, "GPU %u is not time-sliced: with amdgpu.cwsr_enable=0 a kernel cannot be paused", i);
        if (gpu->usable && settings.slicing != SLICING_OFF && !gpu->saves_waves)
            say(text, context);
        TEXT_FORMAT(text,
                    "a partition of GPU %u can take its neighbours' VRAM, as its compute_partition_mem_alloc_mode is "
                    "ALL; CAPPING prevents that",
                    i);
        if (gpu->memory_uncapped)
            say(text, context);
    }
    if (state->store.damaged) {
        TEXT_FORMAT(text,
                    "%s/state is damaged or was lost, so earlier leases and reservations may be gone: their users must "
                    "ask again. A GPU whose lease was lost is occupied until its processes leave",
                    state->options->state_directory);
        say(text, context);
    }
    if (state->problems.drains.text[0])
        say(state->problems.drains.text, context);
    if (state->problems.bookings.text[0])
        say(state->problems.bookings.text, context);
    if (state->problems.tasks.text[0])
        say(state->problems.tasks.text, context);
    for (size_t i = 0; i < state->config.names.count; i++) {
        struct error complaint;
        if (!config_name_complaint(&state->config.names, i, &complaint) || state->names_lookup.awaited)
            continue;
        TEXT_FORMAT(text, "in the configuration, %s. " UNRESOLVED_NAME_EFFECT, complaint.text);
        say(text, context);
    }
    if (state->problems.partition.text[0])
        say(state->problems.partition.text, context);
    if (state->problems.discovery.text[0])
        say(state->problems.discovery.text, context);
}
