/* Ends a lease's processes: SIGTERM, a grace period, then SIGKILL. Signals go by pidfd or through the cgroup, so a
 * pid that has been used again is never hit. It blocks. */
#pragma once

#include "daemon/host/holders/holders.h"

struct eviction {
    int cgroup_root;
    int cgroup;                           /* all of its processes end; or -1 */
    const struct holder_search *searches; /* the tenant's holders that these find end too */
    size_t search_count;
    uint64_t grace_ms;
    const struct gate *gate;
    uint64_t job; /* or 0: all that has its mark ends too */
};

/* Kills all that has the job's mark. It reads nothing in /proc, so no process can stall it. */
void evict_marked_at_once(const struct gate *gate, uint64_t job);

/* True when there was nothing to end. A process that will not die is left for the search for holders to name. */
bool evict(const struct eviction *eviction);
