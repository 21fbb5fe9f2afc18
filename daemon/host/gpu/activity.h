/* Whether a partition runs work. One reading says little; two that differ say that work ran in between. Nothing here
 * wakes a GPU or keeps it awake, and all of it can block. */
#pragma once

#include "daemon/host/holders/holders.h"

struct activity {
    bool unknown; /* something on it could run work that no counter shows */
    bool loaded;  /* a kernel may be running now, which changes no counter however long it runs */

    /* A digest of its processes' counters: KFD queues' write pointers, and DRM clients' time on each engine. It is 0
     * with none, and a monitor has none. */
    uint64_t counters;

    /* How many jobs the kernel's rings have been given. This also shows a DRM client that has come and gone. */
    bool has_jobs;
    uint64_t jobs;
};

struct activity_scope {
    bool counts_others; /* also holders of kind HOLDER_OTHER */
    bool may_dump_descriptors;
};

/* The host has no GPU with several XCCs: see user_queues_parse_descriptors. The event loop may call this. */
bool activity_may_dump_descriptors(const struct machine *machine);

/* `holders` is what holders_find has found with `search` and `proc_scan`. */
struct activity activity_read(const struct holder_search *search, const struct proc_scan *proc_scan,
                              const struct holders *holders, struct activity_scope scope);
