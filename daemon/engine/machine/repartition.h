/* Switches a GPU's compute partition mode: holds its devices back, waits for their leases and hand-overs, switches, and
 * waits for the new devices to be ready. One switch runs at a time, since cleaning one GPU can block the switch of
 * another. */
#pragma once

#include "daemon/engine/core/engine.h"
#include "daemon/tasks/machine/partition.h"

struct repartition_request {
    unsigned gpu_slot;
    struct partition_mode wanted;
    uint64_t give_up_at;

    /* A switch that nobody awaits any more is not begun. `failure` is NULL after a success. */
    bool (*is_awaited)(const struct repartition_request *request);
    void (*done)(const struct repartition_request *request, const struct partition_result *result, const char *failure);
    void *context;
    uint64_t tag;
};

/* `done` comes exactly once, perhaps before this returns. */
void repartition_begin(struct engine *engine, const struct repartition_request *request);

/* Takes the switch under way, if any, a step further. True when that has given the policy something to do. */
bool repartition_advance(struct engine *engine);

void repartition_close(struct engine *engine);

/* Describes the request to a partition task. */
void repartition_plan(const struct engine *engine, const struct repartition_request *request,
                      struct partition_input *input);
