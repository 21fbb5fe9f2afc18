/* The task that cleans a device in a hand-over, once its holders have gone. The daemon chooses the steps, and the task
 * takes them in the order of the input's fields. A new cleaning step is a field here and in
 * clean_has_a_step, a call in clean.c's `work`, and a choice in the engine's handover.c. */
#pragma once

#include "daemon/tasks/clean/canary.h"
#include "daemon/tasks/clean/registers.h"
#include "daemon/tasks/clean/wipe.h"

struct clean_input {
    struct task_device device;
    bool restores_power;
    bool restarts_scheduler;
    bool probes_allocation, probes_handles;
    enum allocation allocation; /* as far as it is known */
    bool with_canary;           /* around the next two; it cleans the registers even where they are clean */
    bool cleans_registers;
    struct wipe_plan wipe;

    bool lifts_isolation; /* for the canary */
    bool scrub_is_unproven;
};

struct clean_result {
    bool restarted_scheduler;
    enum allocation allocation;
    enum handles handles;
    struct canary canary;
    struct registers_result registers;
    struct wipe_result wipe;
};

extern const struct task_kind clean_task;

/* Whether the task is worth starting. The scheduler is restarted only beside another step. */
static inline bool clean_has_a_step(const struct clean_input *input)
{
    return input->restores_power || input->probes_allocation || input->with_canary || input->cleans_registers ||
           input->wipe.wanted;
}

/* Cleans LDS and registers between two time slices. Its input is a `struct task_device`, and it has no result. */
extern const struct task_kind clean_slice_task;
