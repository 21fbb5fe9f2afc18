#include "daemon/policy/model/histogram.h"

const uint64_t histogram_bounds[HISTOGRAM_BUCKETS] = {10,   25,   50,    100,   250,   500,   1000,
                                                      2500, 5000, 10000, 30000, 60000, 120000};

void histogram_add(struct histogram *histogram, uint64_t time)
{
    histogram->handovers++;
    histogram->total_time += time;
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
        histogram->within[i] += time <= histogram_bounds[i];
}
