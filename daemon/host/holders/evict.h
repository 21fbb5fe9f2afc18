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
};

/* A process that will not die is left for the search for holders to name. */
void evict(const struct eviction *eviction);
