/* A lease that has ended without its user's doing. It is kept until that user's next `gpuvalet` has shown it. */
#pragma once

#include "daemon/state/state.h"

enum {
    ENDINGS_PER_USER = 8
};

struct ending {
    uid_t uid;
    uint64_t lease_id;
    enum lease_kind kind;
    uint64_t ended_at; /* since 1970 */
    char gpus[REASON_SIZE / 2];
    char note[REASON_SIZE / 2];
    char reason[REASON_SIZE];
    unsigned record; /* its number in the state file */
    TAILQ_ENTRY(ending) link;
};

/* Adds a copy, in the order of time. NULL when out of memory. */
struct ending *ending_new(struct state *state, const struct ending *fields);
void ending_free(struct state *state, struct ending *ending);
void endings_free(struct state *state);

/* The user's oldest, if they have more than `count`; else NULL. */
struct ending *ending_beyond(const struct state *state, uid_t uid, unsigned count);
