#include "daemon/tasks/clean/canary.h"

#include "daemon/host/gpu/awake.h"
#include "daemon/host/gpu/context.h"
#include "daemon/host/gpu/isolation.h"
#include "daemon/tasks/clean/isolate.h"
#include "daemon/tasks/clean/scrub_runner.h"
#include "daemon/tasks/common/holder_wait.h"

#include <inttypes.h>

static bool conclude(struct canary *canary, enum verify_result result, const char *what, const char *error)
{
    canary->report.result = result;
    TEXT_FORMAT(canary->report.detail, "%s: %s", what, error);
    return false;
}

/* Without a fence, root's compositor looks like a monitor too. */
static bool is_alone(const struct target *target, struct canary *canary)
{
    bool fenced = target->device->fenced;
    struct holders holders = {0};
    struct error error;
    int r = holders_find_settled(&target->search, HOLDERS_SETTLE_MS, &holders, &error);
    bool alone = r == 0 && !holders_block(&holders) && (fenced || !holders.of_kind[HOLDER_MONITOR]);

    holders_free(&holders);
    return alone || conclude(canary, VERIFY_UNTRIED, "no canary was judged",
                             r < 0 ? error.text : "another process had the GPU open");
}

static bool lacks_control(const struct target *target, struct canary *canary)
{
    struct error error;
    bool isolated = isolation_get(target->root, target->gpu, target->partition, &error) > 0;

    return conclude(canary, VERIFY_INCONCLUSIVE, "the canary was gone even without cleaning",
                    isolated ? "enforce_isolation is on, which cleans between processes"
                             : "the GPU may lose that state when it idles");
}

static int plant(const struct target *target, struct canary *canary, struct error *error)
{
    int r = canary_new_pattern(&canary->pattern);

    return r < 0 ? error_set(error, r, "no random pattern: %m")
                 : scrub_run(target, SCRUB_CANARY_WRITE, canary->pattern, &canary->report.control, error);
}

bool canary_place(const struct target *target, bool lifts_isolation, struct canary *canary)
{
    struct scrub_counts *control = &canary->report.control;
    struct error error;

    if (!is_alone(target, canary))
        return false;
    if (lifts_isolation)
        canary->lifted_isolation = isolate(target, TARGET_OFF, &error) >= 0;
    int r = plant(target, canary, &error);
    if (r == 0)
        r = scrub_run(target, SCRUB_CANARY_RENEW, canary->pattern, control, &error);
    if (r < 0)
        return conclude(canary, VERIFY_INCONCLUSIVE, "the canary could not run", error.text);
    return control->lds || control->vectors || control->scalars || lacks_control(target, canary);
}

static void describe(char *text, size_t size, const struct scrub_counts *words)
{
    text_format(text, size,
                "%" PRIu64 " words of LDS, %" PRIu64 " of vector registers and %" PRIu64 " of scalar registers",
                words->lds, words->vectors, words->scalars);
}

void canary_judge(const struct target *target, const char *cleaner, struct canary *canary)
{
    struct verify_report *report = &canary->report;
    const struct scrub_counts *control = &report->control;
    struct scrub_counts left;
    struct error error;
    char words[128];

    if (scrub_run(target, SCRUB_CANARY_SEARCH, canary->pattern, &left, &error) < 0) {
        conclude(canary, VERIFY_INCONCLUSIVE, "the canary could not run", error.text);
        return;
    }
    bool survived = left.lds || left.vectors || left.scalars;
    /* A newcomer may have overwritten the canary, or on an open GPU have put it back. */
    if ((!survived || !target->device->fenced) && !is_alone(target, canary))
        return;
    describe(words, sizeof(words), survived ? &left : control);
    if (survived) {
        report->result = VERIFY_FAILED;
        TEXT_FORMAT(report->detail, "a canary survived %s, in %s", cleaner, words);
    } else if (!left.thorough) {
        conclude(canary, VERIFY_INCONCLUSIVE, "no canary was found after cleaning",
                 "the search did not reach all LDS and registers");
    } else if (control->thorough) {
        report->result = VERIFY_PASSED;
        TEXT_FORMAT(report->detail, "a canary was in %s, and in none after %s", words, cleaner);
    } else {
        conclude(canary, VERIFY_INCONCLUSIVE, "even without cleaning, the canary was only in", words);
    }
}

void canary_try_switch(const struct target *target, struct verify_report *report)
{
    AUTO_CONTEXT struct context context = {0};
    struct canary canary = {0};
    struct error error;
    int r = context_open(target->root, target->partition, &context, &error);
    AUTO_AWAKE pid_t waker = r < 0 ? r : awake_begin(target->root, target->gpu, target->partition, &error);

    r = waker < 0 ? waker : plant(target, &canary, &error);
    if (r == 0) {
        canary_judge(target, "the switch between processes", &canary);
        r = context_check_no_reset(&context, &error);
    }
    if (r < 0)
        conclude(&canary, VERIFY_INCONCLUSIVE, "the canary could not run", error.text);
    else if (canary.report.result == VERIFY_PASSED)
        TEXT_FORMAT(canary.report.detail, "a canary in all LDS and registers was gone for the next process");
    *report = canary.report;
}

void canary_place_marks(const struct target *target, struct vram_canary *marks, struct canary *canary)
{
    struct error error;
    uint32_t pattern;
    int r = canary_new_pattern(&pattern);

    r = r < 0 ? error_set(&error, r, "no random pattern: %m")
              : vram_canary_plant(marks, target->root, target->gpu, pattern, &error);
    if (r < 0 || vram_canary_find(marks, &canary->report.marks_control, &error) < 0)
        canary->marks_failure = error;
}

bool canary_judge_marks(struct vram_canary *marks, struct canary *canary)
{
    struct verify_report *report = &canary->report;
    struct vram_canary_found left = {0};
    struct error error = canary->marks_failure;
    bool searched = !error.text[0] && vram_canary_find(marks, &left, &error) == 0;
    bool survived = left.vram || left.gds;
    const struct vram_canary_found *shown = survived ? &left : &report->marks_control;
    char places[96];

    TEXT_FORMAT(places, "%" PRIu64 " places of VRAM and %" PRIu64 " words of GDS", shown->vram, shown->gds);
    if (survived) {
        report->result = VERIFY_FAILED;
        TEXT_FORMAT(report->detail, "a canary survived the wipe, in %s", places);
    } else if (report->result == VERIFY_PASSED && !searched) {
        conclude(canary, VERIFY_INCONCLUSIVE, "the canary could not run in VRAM", error.text);
    } else if (report->result == VERIFY_PASSED && marks->size && !shown->vram) {
        conclude(canary, VERIFY_INCONCLUSIVE, "the canary was gone from VRAM even without a wipe",
                 "this kernel may clear a discarded buffer");
    } else if (report->result == VERIFY_PASSED) {
        TEXT_APPEND(report->detail, "; it was in %s, and in none after the wipe", places);
    }
    return !survived;
}
