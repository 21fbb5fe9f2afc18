/* This worker's view of the usage table (proto/memory_accounting.h): it writes its own row and sums the others. There
 * is no lock. To take more, publish the new amount and then read the others: of two workers that do so at once, at
 * least one sees the other. */
#pragma once

#include "common/base/error.h"
#include "proto/memory_accounting.h"

/* Zeroed, it stands for a worker that knows of no other. */
struct usage_view {
    struct usage_table *table;
    struct usage_row *row;
};

/* Sums over the other workers' rows. */
struct other_usage {
    uint64_t same_user, other_users;
};

/* Maps the table, and closes `fd`. */
int usage_view_open(struct usage_view *view, int fd, uint64_t row, struct error *error);

void usage_view_publish(const struct usage_view *view, enum resource resource, uint64_t amount);
struct other_usage usage_view_others(const struct usage_view *view, enum resource resource);

/* Waits until no other worker of this user has a temporary queue on the GPU, so that a user with many leases takes only
 * one of the few spare queues. Publishing 0 for RESOURCE_OWN_QUEUES ends the turn. */
void usage_view_await_turn(const struct usage_view *view);
