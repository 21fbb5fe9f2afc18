#include "daemon/tasks/clean/clean.h"

#include "daemon/host/gpu/awake.h"
#include "daemon/host/gpu/cleaner.h"
#include "daemon/host/gpu/power.h"
#include "daemon/tasks/clean/isolate.h"
#include "daemon/tasks/clean/scrub_runner.h"

#include <errno.h>

/* A clean under isolation halts KFD's scheduler for 250 ms, and unhalt_cpsch does nothing during a reset. After the two
 * have met, no queue runs until another such clean has ended. */
static int restart_scheduler(const struct target *target, struct error *error)
{
    if (!target->gpu->cleaner_works || !target->gpu->has_isolation)
        return 0;

    int turned_on = isolate(target, TARGET_ON, error);
    int r = turned_on < 0 ? turned_on : cleaner_run(target->root, target->gpu, target->partition, error);
    int restored = turned_on > 0 ? isolate(target, TARGET_OFF, error) : 0;
    return restored < 0 ? restored : r;
}

/* A scrub that has never worked here is no fault of the GPU's: the GPU just cannot be cleaned. A reset or a shortage of
 * memory shows nothing either way. */
static int clean_registers(const struct target *target, const struct clean_input *input, struct clean_result *result,
                           struct error *error)
{
    int r = registers_clean(target, &result->registers, error);
    bool failed_trial = input->with_canary && input->scrub_is_unproven && !target->gpu->cleaner_works && r != 0 &&
                        r != -ECANCELED && r != -ENOMEM;

    if (!result->registers.scrub_unsupported && !failed_trial)
        return r;
    result->canary.report = (struct verify_report){.result = VERIFY_NO_SCRUB};
    TEXT_FORMAT(result->canary.report.detail, "%s", error->text);
    return 0;
}

/* A running neighbour is no fault of this device's. Its next grant decides what an incomplete wipe is worth. */
static int wipe_vram(const struct target *target, const struct clean_input *input, struct clean_result *result,
                     struct error *error)
{
    int r = input->wipe.wanted ? wipe_run(target, &input->wipe, &result->wipe, error) : 0;

    return r == -EBUSY && !result->wipe.alone ? 0 : r;
}

static int place_clean_and_judge(const struct target *target, const struct clean_input *input,
                                 struct clean_result *result, struct error *error)
{
    struct canary *canary = &result->canary;
    struct vram_canary marks = {0};
    bool placed = canary_place(target, input->lifts_isolation, canary);
    bool with_marks = result->wipe.alone;

    if (with_marks)
        canary_place_marks(target, &marks, canary);

    int r = clean_registers(target, input, result, error);
    if (r == 0)
        r = wipe_vram(target, input, result, error);
    if (r == 0 && placed && result->registers.cleaned)
        canary_judge(target, target->gpu->cleaner_works ? "the kernel's cleaner shader" : "the scrub shader", canary);
    if (r == 0 && with_marks && result->wipe.ran)
        result->wipe.ran = canary_judge_marks(&marks, canary);
    vram_canary_close(&marks);
    return r;
}

/* `was_reset` is set when the clean went well and only the canary is spoilt. */
static int try_with_canary(const struct target *target, const struct clean_input *input, struct clean_result *result,
                           bool *was_reset, struct error *error)
{
    struct verify_report *report = &result->canary.report;
    AUTO_CONTEXT struct context context = {0};
    int r = clean_watch_for_reset(target, &context, error);
    AUTO_AWAKE pid_t waker = r < 0 ? r : awake_begin(target->root, target->gpu, target->partition, error);

    if (waker < 0)
        return waker;

    uint64_t slept = awake_time_asleep(target->root, target->gpu);
    r = place_clean_and_judge(target, input, result, error);
    if (r < 0)
        return r;
    if (report->result == VERIFY_PASSED && awake_time_asleep(target->root, target->gpu) != slept) {
        report->result = VERIFY_INCONCLUSIVE;
        TEXT_FORMAT(report->detail, "the GPU was switched off while the canary was in it");
    }
    r = context_check_no_reset(&context, error);
    *was_reset = r == -ECANCELED;
    return r;
}

static int clean_with_canary(const struct target *target, const struct clean_input *input, struct clean_result *result,
                             struct error *error)
{
    for (int tries = 1;; tries++) {
        bool was_reset = false;
        int r = try_with_canary(target, input, result, &was_reset, error);

        if (!was_reset || !clean_is_worth_repeating(target, r, tries))
            return r;
        result->canary = (struct canary){.lifted_isolation = result->canary.lifted_isolation};
    }
}

static int work(const struct host *host, const void *in, void *out, struct error *error)
{
    const struct clean_input *input = in;
    struct clean_result *result = out;
    struct target target;
    int r = target_open(&target, host, &input->device, error);

    if (r == 0 && input->restores_power)
        r = power_restore(target.root, host->options.power_directory, target.gpu, true, error);
    /* The clean that follows meets any failure of this step again, and knows what to make of it. */
    if (r == 0 && input->restarts_scheduler)
        result->restarted_scheduler = restart_scheduler(&target, error) == 0;
    if (r == 0 && input->probes_allocation)
        result->allocation = scrub_probe_allocation(&target, input->allocation);
    if (r == 0 && input->probes_handles)
        result->handles = scrub_probe_handles(&target);
    if (r == 0 && input->wipe.wanted)
        r = wipe_find_neighbours(&target, &input->wipe, &result->wipe, error);
    if (r == 0 && input->with_canary)
        return clean_with_canary(&target, input, result, error);
    if (r == 0 && input->cleans_registers)
        r = clean_registers(&target, input, result, error);
    return r < 0 ? r : wipe_vram(&target, input, result, error);
}

const struct task_kind clean_task = {.what = "cleaning",
                                     .input_size = sizeof(struct clean_input),
                                     .result_size = sizeof(struct clean_result),
                                     .work = work,
                                     .shares_helper = true};

static int slice_work(const struct host *host, const void *device, void *out, struct error *error)
{
    struct target target;
    int r = target_open(&target, host, device, error);

    (void)out;
    return r < 0 ? r : registers_clean_among_tenants(&target, error);
}

const struct task_kind clean_slice_task = {.what = "cleaning between time slices",
                                           .input_size = sizeof(struct task_device),
                                           .work = slice_work,
                                           .shares_helper = true};
