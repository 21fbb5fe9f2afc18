/* What becomes of a child that is to be a gpuvalet-worker. */
#pragma once

#include "daemon/daemon.h"
#include "daemon/engine/lease/worker_terms.h"

struct launch {
    char ids[DEVICE_SLOTS][12];
    char *arguments[DEVICE_SLOTS + 3];
    size_t id_count, argument_count;
    uid_t uid;
    gid_t node_group; /* for nodes that keep the distribution's permissions; 0 for none */
    pid_t parent;     /* with which it dies; 0 to outlive it */
    struct worker_terms terms;
};

/* The number of a lease's or a device's record gives it a uid of its own. `option` may be NULL. */
void launch_init(struct launch *launch, unsigned record, const char *option);
void launch_add_gpu(struct launch *launch, const struct server *server, const struct partition *partition);

/* In the child. A failure goes to `report`. */
_Noreturn void launch_become_worker(const struct launch *launch, int socket, int report);
