#include "daemon/policy/internal.h"

const uint64_t tally_bounds[TALLY_BUCKETS] = {10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10000, 30000, 60000, 120000};

static void add_handover(struct tally *tally, uint64_t time)
{
    tally->handovers++;
    tally->total_time += time;
    for (unsigned i = 0; i < TALLY_BUCKETS; i++)
        tally->within[i] += time <= tally_bounds[i];
}

/* A hand-over lasts from the end of a lease until the unit is free. One that fails, or loses its GPU, is not timed. */
void tally_step(struct unit *unit, enum unit_step next, uint64_t now)
{
    struct tally *tally = &unit->tally;

    if (next == STEP_EVICTING && unit->departing) {
        tally->timing = true;
        tally->began = now;
    }
    if (next == STEP_IDLE && tally->timing && unit->facts.usable)
        add_handover(tally, now - tally->began);
    if (next == STEP_IDLE || next == STEP_FAILED)
        tally->timing = false;
}
