#include "daemon/report/counters.h"

#include "daemon/loop/wall_clock.h"

#include <string.h>

static const char *const clean_results[CLEAN_RESULTS] = {"firmware", "scrub", "none", "off", "failed"};

static const char *const refusal_kinds[REFUSAL_KINDS] = {
    [REFUSED_UNAVAILABLE] = "unavailable",
    [REFUSED_BUSY] = "busy",
    [REFUSED_DENIED] = "denied",
};

void counters_add_clean(struct counters *counters, unsigned slot, const char *result)
{
    for (size_t i = 0; i < CLEAN_RESULTS; i++)
        counters->devices[slot].cleans[i] += strcmp(result, clean_results[i]) == 0;
}

static void add_count(struct arena *arena, Wire__Count **list, size_t *length, const char *name, uint64_t value)
{
    Wire__Count *count = arena_new_message(arena, &wire__count__descriptor);

    if (!list || !count)
        return;
    count->name = (char *)name;
    count->value = value;
    list[(*length)++] = count;
}

static Wire__UnitCounters *describe_counters(struct arena *arena, const struct device_counters *counted,
                                             const struct histogram *histogram)
{
    Wire__UnitCounters *message = arena_new_message(arena, &wire__unit_counters__descriptor);

    if (!message)
        return NULL;
    message->grants = counted->grants;
    message->quarantines = counted->quarantines;
    message->cleans = arena_alloc(arena, CLEAN_RESULTS * sizeof(void *));
    for (size_t i = 0; i < CLEAN_RESULTS; i++)
        add_count(arena, message->cleans, &message->n_cleans, clean_results[i], counted->cleans[i]);
    message->handovers = histogram->handovers;
    message->handovers_ms = histogram->total_time;
    message->n_handovers_within = HISTOGRAM_BUCKETS;
    message->handovers_within = (uint64_t *)histogram->within;
    return message;
}

void counters_describe(struct arena *arena, const struct counters *counters, const struct policy *policy,
                       Wire__Status *status)
{
    Wire__Counters *message = arena_new_message(arena, &wire__counters__descriptor);

    if (arena->exhausted)
        return;
    message->since_at = wall_time(counters->since);
    message->n_handover_bounds_ms = HISTOGRAM_BUCKETS;
    message->handover_bounds_ms = (uint64_t *)histogram_bounds;
    message->refusals = arena_alloc(arena, REFUSAL_KINDS * sizeof(void *));
    for (size_t i = 0; i < REFUSAL_KINDS; i++)
        add_count(arena, message->refusals, &message->n_refusals, refusal_kinds[i], counters->refusals[i]);
    status->counters = message;
    for (size_t i = 0; i < status->n_gpus; i++) {
        unsigned slot = policy->order[i];
        status->gpus[i]->counters =
            describe_counters(arena, &counters->devices[slot], &policy->devices[slot].histogram);
    }
}
