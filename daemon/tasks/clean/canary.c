#include "daemon/tasks/clean/canary.h"

#include "daemon/host/gpu/awake.h"
#include "daemon/host/gpu/context.h"
#include "daemon/host/gpu/isolation.h"
#include "daemon/state/device.h"

#include <inttypes.h>

static bool conclude(struct canary *canary, enum verdict verdict, const char *what, const char *error)
{
    canary->finding.verdict = verdict;
    TEXT_FORMAT(canary->finding.detail, "%s: %s", what, error);
    return false;
}

/* Without a fence, root's compositor looks like a monitor too. */
static bool is_alone(const struct station *station, const struct holder_search *search, struct canary *canary)
{
    bool fenced = device_is_fenced(&station->server->policy, station->device);
    struct holders holders = {0};
    struct error error;
    int r = holders_find_settled(search, 0, &holders, &error);
    bool alone = r == 0 && !holders_block(&holders) && (fenced || !holders.of_kind[HOLDER_MONITOR]);

    holders_free(&holders);
    return alone || conclude(canary, VERDICT_NONE, "no canary was judged",
                             r < 0 ? error.text : "another process had the GPU open");
}

/* Isolation cleans between our own two workers. What we found on stays on, and so does what guards an open GPU. */
static void lift_isolation(const struct station *station, const struct holder_search *search, struct canary *canary)
{
    const struct policy_device *device = station->device;
    struct error error;

    if (device->isolated_by_us && device_is_fenced(&station->server->policy, device))
        canary->lifted_isolation = isolation_set(search->root, station->server->options.state_directory, search->gpu,
                                                 search->partition, false, &error) >= 0;
}

static bool lacks_control(const struct holder_search *search, struct canary *canary)
{
    struct error error;
    bool isolated = isolation_get(search->root, search->gpu, search->partition, &error) > 0;

    return conclude(canary, VERDICT_INCONCLUSIVE, "the canary was gone even without cleaning",
                    isolated ? "enforce_isolation is on, which cleans between processes"
                             : "the GPU may lose that state when it idles");
}

static int plant(const struct station *station, const struct holder_search *search, struct canary *canary,
                 struct error *error)
{
    int r = canary_new_pattern(&canary->pattern);

    return r < 0 ? error_set(error, r, "no random pattern: %m")
                 : sweeper_run(station, search, SCRUB_CANARY_WRITE, canary->pattern, &canary->finding.control, error);
}

bool canary_place(const struct station *station, const struct holder_search *search, struct canary *canary)
{
    struct scrub_counts *control = &canary->finding.control;
    struct error error;

    if (!is_alone(station, search, canary))
        return false;
    lift_isolation(station, search, canary);
    int r = plant(station, search, canary, &error);
    if (r == 0)
        r = sweeper_run(station, search, SCRUB_CANARY_RENEW, canary->pattern, control, &error);
    if (r < 0)
        return conclude(canary, VERDICT_INCONCLUSIVE, "the canary could not run", error.text);
    return control->lds || control->vectors || control->scalars || lacks_control(search, canary);
}

static void describe(char *text, size_t size, const struct scrub_counts *words)
{
    text_format(text, size,
                "%" PRIu64 " words of LDS, %" PRIu64 " of vector registers and %" PRIu64 " of scalar registers",
                words->lds, words->vectors, words->scalars);
}

void canary_judge(const struct station *station, const struct holder_search *search, const char *cleaner,
                  struct canary *canary)
{
    struct finding *finding = &canary->finding;
    const struct scrub_counts *control = &finding->control;
    struct scrub_counts left;
    struct error error;
    char words[128];

    if (sweeper_run(station, search, SCRUB_CANARY_SEARCH, canary->pattern, &left, &error) < 0) {
        conclude(canary, VERDICT_INCONCLUSIVE, "the canary could not run", error.text);
        return;
    }
    bool survived = left.lds || left.vectors || left.scalars;
    /* A newcomer may have overwritten the canary, or on an open GPU have put it back. */
    if ((!survived || !device_is_fenced(&station->server->policy, station->device)) &&
        !is_alone(station, search, canary))
        return;
    describe(words, sizeof(words), survived ? &left : control);
    if (survived) {
        finding->verdict = VERDICT_SURVIVED;
        TEXT_FORMAT(finding->detail, "a canary survived %s, in %s", cleaner, words);
    } else if (!left.thorough) {
        conclude(canary, VERDICT_INCONCLUSIVE, "no canary was found after cleaning",
                 "the search did not reach all LDS and registers");
    } else if (control->thorough) {
        finding->verdict = VERDICT_VERIFIED;
        TEXT_FORMAT(finding->detail, "a canary was in %s, and in none after %s", words, cleaner);
    } else {
        conclude(canary, VERDICT_INCONCLUSIVE, "even without cleaning, the canary was only in", words);
    }
}

void canary_try_switch(const struct station *station, const struct holder_search *search, struct finding *finding)
{
    AUTO_CONTEXT struct context context = {0};
    struct canary canary = {0};
    struct error error;
    int r = context_open(search->root, search->partition, &context, &error);
    AUTO_AWAKE pid_t waker = r < 0 ? r : awake_begin(search->root, search->gpu, search->partition, &error);

    r = waker < 0 ? waker : plant(station, search, &canary, &error);
    if (r == 0) {
        canary_judge(station, search, "the switch between processes", &canary);
        r = context_check_no_reset(&context, &error);
    }
    if (r < 0)
        conclude(&canary, VERDICT_INCONCLUSIVE, "the canary could not run", error.text);
    else if (canary.finding.verdict == VERDICT_VERIFIED)
        TEXT_FORMAT(canary.finding.detail, "a canary in all LDS and registers was gone for the next process");
    *finding = canary.finding;
}

void canary_place_marks(const struct holder_search *search, struct marks *marks, struct canary *canary)
{
    struct error error;
    uint32_t pattern;
    int r = canary_new_pattern(&pattern);

    r = r < 0 ? error_set(&error, r, "no random pattern: %m")
              : marks_plant(marks, search->root, search->gpu, pattern, &error);
    if (r < 0 || marks_find(marks, &canary->finding.marks_control, &error) < 0)
        canary->marks_failure = error;
}

bool canary_judge_marks(struct marks *marks, struct canary *canary)
{
    struct finding *finding = &canary->finding;
    struct marks_found left = {0};
    struct error error = canary->marks_failure;
    bool searched = !error.text[0] && marks_find(marks, &left, &error) == 0;
    bool survived = left.vram || left.gds;
    const struct marks_found *shown = survived ? &left : &finding->marks_control;
    char places[96];

    TEXT_FORMAT(places, "%" PRIu64 " places of VRAM and %" PRIu64 " words of GDS", shown->vram, shown->gds);
    if (survived) {
        finding->verdict = VERDICT_SURVIVED;
        TEXT_FORMAT(finding->detail, "a canary survived the wipe, in %s", places);
    } else if (finding->verdict == VERDICT_VERIFIED && !searched) {
        conclude(canary, VERDICT_INCONCLUSIVE, "the canary could not run in VRAM", error.text);
    } else if (finding->verdict == VERDICT_VERIFIED && marks->size && !shown->vram) {
        conclude(canary, VERDICT_INCONCLUSIVE, "the canary was gone from VRAM even without a wipe",
                 "this kernel may clear a discarded buffer");
    } else if (finding->verdict == VERDICT_VERIFIED) {
        TEXT_APPEND(finding->detail, "; it was in %s, and in none after the wipe", places);
    }
    return !survived;
}
