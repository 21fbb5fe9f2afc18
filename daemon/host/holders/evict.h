/* Ends a lease's processes: TERM, a grace period, KILL. It blocks. */
#pragma once

#include "daemon/host/holders/holders.h"

struct eviction {
    int cgroup_root;
    int cgroup;                           /* all of its processes end; or -1 */
    const struct holder_search *searches; /* the suspect's processes that hold any of these end too, and no others */
    size_t search_count;
    uint64_t grace_ms;
};

/* What will not die is left for the holder check to name. */
void evict(const struct eviction *eviction);
