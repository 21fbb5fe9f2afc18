/* Steps 5 to 7 of the hand-over. */
#include "daemon/state/device.h"

#include "daemon/engine/core/task_runner.h"
#include "daemon/host/gpu/awake.h"
#include "daemon/host/gpu/cleaner.h"
#include "daemon/host/gpu/context.h"
#include "daemon/host/gpu/power.h"
#include "daemon/report/audit.h"
#include "daemon/tasks/clean/canary.h"
#include "daemon/tasks/clean/wipe.h"

#include <errno.h>

enum {
    CANARY_WORKERS = 3,
    TRIES = 3
};

struct cleaning {
    struct station *station;
    uint64_t generation;
    bool with_canary, with_probe, with_handles_probe, restarted;
    struct clean_result result;
    struct canary canary;
    struct wiping wiping;
    enum allocation allocation;
    enum handles handles;
};

/* Counted before the clean: an open during it then counts as one after it. */
static int count_residents(const struct holder_search *search, struct clean_result *result, struct error *error)
{
    struct proc_scan proc_scan = {0};
    struct holders holders = {0};

    result->mark = gate_exempt_opens(search->gate, search->gpu, search->partition);
    int r = holders_find(search, &proc_scan, &holders, error);
    result->residents = (unsigned)holders.count - holders.of_kind[HOLDER_HELPER];
    if (result->residents || holders.hidden)
        result->mark = MARK_SUSPECT;
    holders_free(&holders);
    proc_scan_free(&proc_scan);
    return r;
}

static int watch_for_reset(const struct holder_search *search, struct context *context, struct error *error)
{
    int r = context_open(search->root, search->partition, context, error);

    return r < 0 ? error_set(error, r, "cannot watch for a reset while cleaning: %s", error->text) : 0;
}

static int scrub(const struct station *station, const struct holder_search *search, struct error *error)
{
    AUTO_CONTEXT struct context context = {0};
    struct scrub_counts found;
    int r = watch_for_reset(search, &context, error);

    if (r < 0)
        return r;
    int scrubbed = sweeper_run(station, search, SCRUB_CLEAN, 0, &found, error);
    if (scrubbed < 0)
        error_set(error, scrubbed, "the scrub failed: %s", error->text);
    r = context_check_no_reset(&context, error);
    return r < 0 ? r : scrubbed;
}

/* The driver counts resets for the whole GPU, and resets a whole hive. One that a neighbour may have caused spoils this
 * try, and says nothing against the device. */
bool clean_is_worth_repeating(const struct station *station, const struct holder_search *search, int result, int tries)
{
    bool has_neighbours = search->gpu->partitioned || search->gpu->xgmi_hive ||
                          !device_is_fenced(&station->server->policy, station->device);

    if (result != -ECANCELED || tries >= TRIES || !has_neighbours)
        return false;
    context_await_reset(search->root, search->partition);
    return true;
}

int clean_among_tenants(const struct station *station, const struct holder_search *search, struct error *error)
{
    for (int tries = 1;; tries++) {
        int r = search->gpu->cleaner_works ? cleaner_run(search->root, search->gpu, search->partition, error)
                                           : scrub(station, search, error);
        if (!clean_is_worth_repeating(station, search, r, tries))
            return r;
    }
}

int clean_now(const struct station *station, const struct holder_search *search, struct clean_result *result,
              struct error *error)
{
    bool scrubs = !search->gpu->cleaner_works;
    int r = count_residents(search, result, error);

    if (r == 0)
        r = clean_among_tenants(station, search, error);
    result->cleaned = r == 0;
    result->scrub_unsupported = scrubs && r == -EOPNOTSUPP;
    if (r == 0 || !scrubs || device_is_fenced(&station->server->policy, station->device))
        return r;
    /* Others' work may be in the scrub's way, and a quarantine would keep nobody out. */
    TEXT_FORMAT(result->clean_failure, "%s", error->text);
    return 0;
}

/* A scrub that has never worked here is no fault of the GPU's. It just cannot be cleaned. A reset or a
 * shortage shows nothing. */
static int clean_or_give_up_scrub(struct cleaning *cleaning, const struct holder_search *search, struct error *error)
{
    enum verdict verdict = proof_of(cleaning->station)->finding.verdict;
    bool on_trial = cleaning->with_canary && (verdict == VERDICT_NONE || verdict == VERDICT_NO_SCRUB);
    int r = clean_now(cleaning->station, search, &cleaning->result, error);

    if (!cleaning->result.scrub_unsupported &&
        (search->gpu->cleaner_works || r == 0 || r == -ECANCELED || r == -ENOMEM || !on_trial))
        return r;
    cleaning->canary.finding = (struct finding){.verdict = VERDICT_NO_SCRUB};
    TEXT_FORMAT(cleaning->canary.finding.detail, "%s", error->text);
    return 0;
}

/* A running neighbour is no fault of this device's: its next grant decides what an incomplete wipe is worth. */
static int wipe(struct cleaning *cleaning, const struct holder_search *search, struct error *error)
{
    int r = cleaning->wiping.station ? wiping_run(&cleaning->wiping, search, error) : 0;

    return r == -EBUSY && !cleaning->wiping.alone ? 0 : r;
}

static int place_clean_and_judge(struct cleaning *cleaning, const struct holder_search *search, struct marks *marks,
                                 struct error *error)
{
    struct canary *canary = &cleaning->canary;
    bool placed = canary_place(cleaning->station, search, canary);
    bool with_marks = cleaning->wiping.alone;

    if (with_marks)
        canary_place_marks(search, marks, canary);
    int r = clean_or_give_up_scrub(cleaning, search, error);
    if (r == 0)
        r = wipe(cleaning, search, error);
    if (r == 0 && placed && cleaning->result.cleaned)
        canary_judge(cleaning->station, search,
                     search->gpu->cleaner_works ? "the kernel's cleaner shader" : "the scrub shader", canary);
    if (r == 0 && with_marks && cleaning->wiping.ran)
        cleaning->wiping.ran = canary_judge_marks(marks, canary);
    return r;
}

/* `was_reset` is set when only the canary is spoilt. */
static int try_with_canary(struct cleaning *cleaning, const struct holder_search *search, bool *was_reset,
                           struct error *error)
{
    struct finding *finding = &cleaning->canary.finding;
    AUTO_CONTEXT struct context context = {0};
    struct marks marks = {0};
    int r = watch_for_reset(search, &context, error);
    AUTO_AWAKE pid_t waker = r < 0 ? r : awake_begin(search->root, search->gpu, search->partition, error);

    if (waker < 0)
        return waker;
    uint64_t slept = awake_time_asleep(search->root, search->gpu);
    r = place_clean_and_judge(cleaning, search, &marks, error);
    marks_close(&marks);
    if (r < 0)
        return r;
    if (finding->verdict == VERDICT_VERIFIED && awake_time_asleep(search->root, search->gpu) != slept) {
        finding->verdict = VERDICT_INCONCLUSIVE;
        TEXT_FORMAT(finding->detail, "the GPU was switched off while the canary was in it");
    }
    r = context_check_no_reset(&context, error);
    *was_reset = r == -ECANCELED;
    return r;
}

static int clean_with_canary(struct cleaning *cleaning, const struct holder_search *search, struct error *error)
{
    for (int tries = 1;; tries++) {
        bool was_reset = false;
        int r = try_with_canary(cleaning, search, &was_reset, error);
        if (!was_reset || !clean_is_worth_repeating(cleaning->station, search, r, tries))
            return r;
        cleaning->canary = (struct canary){.lifted_isolation = cleaning->canary.lifted_isolation};
    }
}

/* A clean under isolation halts KFD's scheduler for 250 ms, and unhalt_cpsch does nothing during a reset. After the two
 * have met, no queue runs until another such clean has ended. */
static int restart_scheduler(const struct server *server, const struct holder_search *search, struct error *error)
{
    if (!search->gpu->cleaner_works || !search->gpu->has_isolation)
        return 0;
    int turned_on = isolate_now(server, search, WISH_ON, error);
    int r = turned_on < 0 ? turned_on : cleaner_run(search->root, search->gpu, search->partition, error);
    int restored = turned_on > 0 ? isolate_now(server, search, WISH_OFF, error) : 0;
    return restored < 0 ? restored : r;
}

static enum handles probe_handles(const struct station *station, const struct holder_search *search)
{
    struct scrub_counts answer;
    struct error error;

    if (sweeper_run(station, search, SCRUB_PROBE_HANDLES, 0, &answer, &error) < 0)
        return HANDLES_UNKNOWN;
    return answer.thorough ? HANDLES_SAFE : HANDLES_FAULTY;
}

static int cleaning_work(const struct server *server, void *data, struct error *error)
{
    struct cleaning *cleaning = data;
    const struct policy_device *device = cleaning->station->device;
    struct holder_search search;

    if (!station_locate(server, device_slot(&server->policy, device), &search))
        return error_set(error, -ENODEV, "the driver no longer has it");
    int r = device->restores_power ? power_restore(search.root, server->power_directory, search.gpu, true, error) : 0;
    /* The clean that follows meets any failure again, and knows what to make of it. */
    if (r == 0 && cleaning->station->was_reset && device_may_clean(device))
        cleaning->restarted = restart_scheduler(server, &search, error) == 0;
    if (r == 0 && cleaning->with_probe)
        cleaning->allocation = allocation_probe(cleaning->station, &search);
    if (r == 0 && cleaning->with_handles_probe)
        cleaning->handles = probe_handles(cleaning->station, &search);
    if (r == 0 && cleaning->wiping.station)
        r = wiping_look(&cleaning->wiping, &search, error);
    if (r == 0 && cleaning->with_canary)
        return clean_with_canary(cleaning, &search, error);
    if (r == 0 && device_needs_clean(device))
        r = clean_or_give_up_scrub(cleaning, &search, error);
    return r < 0 ? r : wipe(cleaning, &search, error);
}

void station_note_clean(struct station *station, const struct clean_result *result)
{
    TEXT_FORMAT(station->clean_failure, "%s", result->clean_failure);
    if (result->cleaned) {
        station->clean_mark = result->mark;
        station->residents = result->residents;
        station->cleaned_tick = ++station->server->tick;
        station->cleaned_at = wall_time(station->server->policy.now);
    }
    if (result->cleaned || result->clean_failure[0] || station->reported_lease_id != station->device->last_lease_id)
        audit_clean(station, result->cleaned);
    station->reported_lease_id = station->device->last_lease_id;
}

const char *station_why_not_cleaned(const struct station *station)
{
    const struct policy_device *device = station->device;

    if (!device_has_cleaner(device))
        return device->facts.cleaner_remark;
    if (device_reason(device)[0])
        return device_reason(device);
    return station->clean_failure[0] ? station->clean_failure : "it changed meanwhile; try again";
}

static void quarantine(struct station *station, const char *reason)
{
    struct server *server = station->server;

    counters_add_clean(&server->counters, device_slot(&server->policy, station->device), "failed");
    policy_device_failed(&server->policy, station->device, reason);
}

/* Clean=off is how an admin gets a GPU with a broken cleaner back, so there a failure is only reported. */
static void take_failure(struct station *station, const char *failure)
{
    if (station->device->facts.clean != CLEAN_OFF || station->device->restores_power) {
        quarantine(station, failure);
        return;
    }
    TEXT_FORMAT(station->clean_failure, "%s", failure);
    policy_cleaned(&station->server->policy, station->device, false);
}

static void quarantine_doubted(struct station *station, const struct finding *latest)
{
    struct error error;

    if (latest->verdict == VERDICT_SURVIVED)
        TEXT_FORMAT(error.text, "%s", latest->detail);
    else
        TEXT_FORMAT(error.text, "a canary survived an earlier clean, and this time %s", latest->detail);
    quarantine(station, error.text);
}

static void conclude(struct cleaning *cleaning)
{
    struct station *station = cleaning->station;
    const struct finding *finding = &cleaning->canary.finding;

    station->canary_ordered = false;
    if (finding->detail[0])
        station_take_finding(station, finding);
    if (cleaning->with_canary && station_is_doubted(station)) {
        quarantine_doubted(station, finding);
        return;
    }
    /* One that was clean already, and only had its canary, has no clean to report. */
    if (cleaning->result.cleaned)
        station->cleaned_at = wall_time(station->server->policy.now);
    cleaning->result.cleaned &= device_needs_clean(station->device);
    station_note_clean(station, &cleaning->result);
    policy_cleaned(&station->server->policy, station->device, cleaning->result.cleaned);
}

static struct station *sibling(const struct station *station, unsigned partition)
{
    const struct server *server = station->server;

    return server
        ->stations[gpu_slot_of(device_slot(&server->policy, station->device)) * PARTITIONS_PER_GPU + partition];
}

void station_resume_cleans(const struct station *station)
{
    for (unsigned i = 0; i < PARTITIONS_PER_GPU; i++) {
        struct station *other = sibling(station, i);
        if (other && other->clean_waits && other->device->step == STEP_CLEANING)
            station_clean(other);
    }
}

/* Without a canary or an order, VRAM is left to the next grant, which knows whether it is another tenant's. */
static bool needs_wipe(struct station *station, bool with_canary)
{
    const struct policy_device *device = station->device;

    if (!wipe_is_allowed(station) || (!with_canary && !device->clean_ordered))
        return false;
    return wipe_is_needed(station, NULL) || (with_canary && (device->facts.verify == VERIFY_ALWAYS ||
                                                             station->canary_ordered || station_is_doubted(station)));
}

/* The line must know before it puts a second user on the GPU. */
static bool is_worth_probing(const struct station *station)
{
    return wipe_is_allowed(station) && station->device->facts.partitioned &&
           device_must_be_clean(&station->server->policy, station->device);
}

/* That probe provokes the fault, which would hit whoever else is on the GPU. */
static bool needs_handles_probe(const struct station *station)
{
    const struct policy *policy = &station->server->policy;

    return is_worth_probing(station) && proof_of(station)->handles == HANDLES_UNKNOWN &&
           neighbours_are_idle(policy, device_slot(policy, station->device));
}

static bool needs_probe(const struct station *station)
{
    return needs_handles_probe(station) ||
           (is_worth_probing(station) && proof_of(station)->allocation == ALLOCATION_UNKNOWN);
}

/* A sibling's canary has survived meanwhile, the GPU was reset or woken, or an admin has asked. */
static bool lacks_a_step(const struct cleaning *cleaning)
{
    struct station *station = cleaning->station;

    return (!cleaning->with_canary && station_needs_canary(station)) ||
           (!cleaning->wiping.station && station->device->clean_ordered && needs_wipe(station, false));
}

static void cleaning_done(struct server *server, void *data, const char *failure)
{
    struct cleaning *cleaning = data;
    struct station *station = cleaning->station;
    struct policy_device *device = station->device;

    station->cleaning = station->has_canary = false;
    station->was_reset &= !cleaning->restarted;
    station_take_allocation(station, cleaning->allocation);
    station_take_handles(station, cleaning->handles);
    wiping_end(&cleaning->wiping);
    if (cleaning->canary.lifted_isolation) {
        policy_isolation_seen(&server->policy, device, false, false);
        policy_set_isolation(&server->policy, device, device->isolation_by_hand);
    }
    if (cleaning->generation == device->generation && task_was_interrupted(server, failure))
        policy_clean_interrupted(&server->policy, device);
    else if (cleaning->generation == device->generation && failure)
        take_failure(station, failure);
    else if (cleaning->generation == device->generation && lacks_a_step(cleaning))
        station->clean_waits = true;
    else if (cleaning->generation == device->generation)
        conclude(cleaning);
    station_resume_cleans(station);
}

/* Two sweeps would be in each other's way, and one partition's first canary or probe speaks for the others. */
static bool must_wait(const struct cleaning *cleaning)
{
    const struct station *station = cleaning->station;
    const struct proof *proof = proof_of(station);
    bool is_first =
        cleaning->with_probe || (cleaning->with_canary && (proof->finding.verdict == VERDICT_NONE || proof->stale));

    for (unsigned i = 0; is_first && i < PARTITIONS_PER_GPU; i++)
        if (sibling(station, i) && sibling(station, i)->has_canary)
            return true;
    return station->cleaning || (cleaning->with_canary && station->device->isolating);
}

void station_clean(struct station *station)
{
    static const struct task_kind kind = {"cleaning", sizeof(struct cleaning), cleaning_work, cleaning_done, NULL};
    struct cleaning cleaning = {.station = station,
                                .generation = station->device->generation,
                                .with_canary = station_needs_canary(station),
                                .with_probe = needs_probe(station),
                                .with_handles_probe = needs_handles_probe(station)};
    bool wipes = needs_wipe(station, cleaning.with_canary);
    uint64_t timeout_ms = station->server->config.clean_timeout_ms;

    station->clean_waits = must_wait(&cleaning) || wipe_holds_up(station, wipes);
    if (station->clean_waits)
        return;
    if (!cleaning.with_canary && !cleaning.with_probe && !wipes && !station->device->restores_power &&
        !device_needs_clean(station->device)) {
        conclude(&cleaning);
        return;
    }
    if (wipes)
        wiping_begin(&cleaning.wiping, station, NULL);
    timeout_ms = time_after(timeout_ms, wiping_timeout(&cleaning.wiping));
    for (int i = 0; cleaning.with_canary && i < CANARY_WORKERS; i++)
        timeout_ms = time_after(timeout_ms, station->server->config.clean_timeout_ms);
    station->cleaning = true;
    station->has_canary = cleaning.with_canary || cleaning.with_probe;
    task_start(station->server, &kind, &cleaning, sizeof(cleaning), timeout_ms);
}

static int slice_cleaning_work(const struct server *server, void *data, struct error *error)
{
    struct cleaning *cleaning = data;
    struct holder_search search;

    if (!station_locate(server, device_slot(&server->policy, cleaning->station->device), &search))
        return error_set(error, -ENODEV, "the driver no longer has it");
    return clean_among_tenants(cleaning->station, &search, error);
}

/* Counted, but kept out of the journal and the history, which one every few seconds would flood. */
static void slice_cleaning_done(struct server *server, void *data, const char *failure)
{
    const struct cleaning *cleaning = data;
    struct station *station = cleaning->station;
    struct policy_device *device = station->device;

    station->cleaning = false;
    if (cleaning->generation == device->generation && task_was_interrupted(server, failure)) {
        station_clean_slice(station);
    } else if (cleaning->generation == device->generation && failure) {
        quarantine(station, failure);
    } else if (cleaning->generation == device->generation) {
        counters_add_clean(&server->counters, device_slot(&server->policy, device),
                           device->facts.cleaning == CLEANING_SCRUB ? "scrub" : "firmware");
        policy_slice_cleaned(&server->policy, device);
    }
    station_resume_cleans(station);
}

void station_clean_slice(struct station *station)
{
    static const struct task_kind kind = {"cleaning between time slices", sizeof(struct cleaning), slice_cleaning_work,
                                          slice_cleaning_done, NULL};
    struct cleaning cleaning = {.station = station, .generation = station->device->generation};

    station->cleaning = true;
    task_start(station->server, &kind, &cleaning, sizeof(cleaning), station->server->config.clean_timeout_ms);
}
