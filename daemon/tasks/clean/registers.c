#include "daemon/tasks/clean/registers.h"

#include "daemon/host/gpu/cleaner.h"
#include "daemon/tasks/clean/scrub_runner.h"
#include "daemon/tasks/common/holder_wait.h"

#include <errno.h>

enum {
    TRIES = 3
};

/* The opens are counted before the clean: an open during the clean then counts as one after it. */
static int count_residents(const struct target *target, struct registers_result *result, struct error *error)
{
    struct holders holders = {0};

    result->exempt_opens = gate_exempt_opens(&target->host->gate, target->gpu, target->partition);
    int r = holders_find_settled(&target->search, HOLDERS_SETTLE_MS, &holders, error);
    result->residents = (unsigned)holders.count - holders.of_kind[HOLDER_HELPER];
    if (result->residents || holders.hidden)
        result->exempt_opens = EXEMPT_OPENS_UNKNOWN;
    holders_free(&holders);
    return r;
}

int clean_watch_for_reset(const struct target *target, struct context *context, struct error *error)
{
    int r = context_open(target->root, target->partition, context, error);

    return r < 0 ? error_set(error, r, "cannot watch for a reset while cleaning: %s", error->text) : 0;
}

static int scrub(const struct target *target, struct error *error)
{
    AUTO_CONTEXT struct context context = {0};
    struct scrub_counts found;
    int r = clean_watch_for_reset(target, &context, error);

    if (r < 0)
        return r;

    int scrubbed = scrub_run(target, SCRUB_CLEAN, 0, &found, error);
    if (scrubbed < 0)
        error_set(error, scrubbed, "the scrub failed: %s", error->text);
    r = context_check_no_reset(&context, error);
    return r < 0 ? r : scrubbed;
}

/* The driver counts resets for the whole GPU, and resets a whole hive. A reset that a neighbour may have caused spoils
 * this try, and says nothing against the device. */
bool clean_is_worth_repeating(const struct target *target, int result, int tries)
{
    bool has_neighbours = target->gpu->partitioned || target->gpu->xgmi_hive || !target->device->fenced;

    if (result != -ECANCELED || tries >= TRIES || !has_neighbours)
        return false;
    context_await_reset(target->root, target->partition);
    return true;
}

int registers_clean_among_tenants(const struct target *target, struct error *error)
{
    for (int tries = 1;; tries++) {
        int r = target->gpu->cleaner_works ? cleaner_run(target->root, target->gpu, target->partition, error)
                                           : scrub(target, error);
        if (!clean_is_worth_repeating(target, r, tries))
            return r;
    }
}

int registers_clean(const struct target *target, struct registers_result *result, struct error *error)
{
    bool scrubs = !target->gpu->cleaner_works;
    int r = count_residents(target, result, error);

    if (r == 0)
        r = registers_clean_among_tenants(target, error);
    result->cleaned = r == 0;
    result->scrub_unsupported = scrubs && r == -EOPNOTSUPP;
    if (r == 0 || !scrubs || target->device->fenced)
        return r;
    /* Others' work may be in the scrub's way, and a quarantine would keep nobody out. */
    TEXT_FORMAT(result->failure, "%s", error->text);
    return 0;
}
