#include "daemon/policy/internal.h"

const uint64_t histogram_bounds[HISTOGRAM_BUCKETS] = {10,   25,   50,    100,   250,   500,   1000,
                                                      2500, 5000, 10000, 30000, 60000, 120000};

static void add_handover(struct histogram *histogram, uint64_t time)
{
    histogram->handovers++;
    histogram->total_time += time;
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
        histogram->within[i] += time <= histogram_bounds[i];
}

/* A hand-over lasts from the end of a lease until the device is free. One that fails, or loses its GPU, is not timed.
 */
void histogram_step(struct policy_device *device, enum device_step next, uint64_t now)
{
    struct histogram *histogram = &device->histogram;

    if (next == STEP_EVICTING && device->awaiting_release) {
        histogram->timing = true;
        histogram->began = now;
    }
    if (next == STEP_IDLE && histogram->timing && device->facts.usable)
        add_handover(histogram, now - histogram->began);
    if (next == STEP_IDLE || next == STEP_FAILED)
        histogram->timing = false;
}
