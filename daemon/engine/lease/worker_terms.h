/* What a brokered lease's worker is told besides its GPUs. */
#pragma once

#include "daemon/daemon.h"
#include "proto/memory_accounting.h"
#include "proto/timeslice.h"

enum {
    ABOVE_WORKER_FDS = MEMORY_RECORD_FD + 1,
    WORKER_TERMS = 8
};

/* A descriptor that it does not get is not positive. The others are above all that a worker's descriptors get. */
struct worker_terms {
    char texts[WORKER_TERMS][64];
    char *environment[WORKER_TERMS + 1]; /* what its limits follow from */
    int doorbell_book, memory_book, usage_table;
    int timeslice[2]; /* for orders and reports, where its time is sliced */
};

/* Close the terms also after a failure. `limited` says that its cgroup has a copy of its client's limits. */
int worker_terms_make(struct worker_terms *terms, const struct server *server, const struct policy_lease *lease,
                      bool limited);
void worker_terms_close(struct worker_terms *terms);

/* In the child, once its socket and pipe are in place. */
bool worker_terms_place(const struct worker_terms *terms);
