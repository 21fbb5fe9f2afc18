/* What the parts of the plugin share. It is the context of every gRPC handler and of every task, which gets a copy. */
#pragma once

#include "client/kubelet/options.h"
#include "client/kubelet/task.h"

#include <gpuvalet.h>

struct plugin {
    struct options options;
    struct grpc_server *server;
    struct tasks tasks;
    struct gpuvalet_list *gpus;      /* the daemon's latest; NULL before the first */
    bool daemon_lost;                /* for longer than a restart takes */
    struct event *health_timer;      /* for the DRA driver's next report */
    struct event *claims_timer;      /* for its next check of unused claims */
    struct allocations *allocations; /* NULL without DRA */
    /* Hashes of what was last published, as most of the daemon's events change neither. */
    uint64_t slice_hash, devices_hash;
};
