/* This worker's row in the table of what all brokered leases use. To take more, publish the new amount and then look at
 * the others: of two workers that do so at once, at least one sees the other. */
#pragma once

#include "common/base/error.h"
#include "proto/memory_accounting.h"

/* Zeroed, it stands for a worker that knows of no other. */
struct share {
    struct usage_table *table;
    struct usage_row *row;
};

/* In other rows. */
struct share_use {
    uint64_t user, strangers;
};

/* Maps the table, and closes `fd`. */
int share_open(struct share *share, int fd, uint64_t row, struct error *error);

void share_publish(const struct share *share, enum resource resource, uint64_t amount);
struct share_use share_look(const struct share *share, enum resource resource);

/* Waits until no other worker of this user has a queue of its own on the GPU, so that more leases take no more of the
 * few that are spare. Publishing 0 ends the turn. */
void share_await_turn(const struct share *share);
