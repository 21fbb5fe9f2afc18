/* A user as the daemon knows them: a name, and what the directory service has said. A user's subordinate uids have no
 * object of their own, and count as the user. */
#pragma once

#include "common/base/users.h"
#include "daemon/state/state.h"

struct user {
    uid_t uid;
    char name[USER_NAME_SIZE];
    bool local; /* in /etc/passwd */

    /* A user who has been asked about is kept for the answer's sake. */
    struct lookup lookup;
    bool found, wants_groups;
    gid_t *groups;
    size_t group_count;
    uint64_t checked_generation; /* of a configuration in which no unresolved name is theirs */

    /* It stands for a range of subordinate uids and has their owner's name, until the directory gives the owner's uid.
     */
    bool is_range;
    uid_t range_owner;

    unsigned clients, leases;
    unsigned tasks; /* that the user's requests have started */
    LIST_ENTRY(user) link;
};

/* Makes the user if need be; NULL when out of memory. After lowering a count, or raising none, call
 * user_drop_if_unused. */
struct user *user_get(struct state *state, uid_t uid);
void user_drop_if_unused(struct user *user);

/* For a user in whose name root asks, until the directory answers. `name` may be NULL. */
void user_suggest_name(struct user *user, const char *name);

/* An answer about the user, or about the configuration's names, is expected in a moment. Root waits for neither. */
bool user_awaits_lookup(const struct state *state, const struct user *user);

void users_drop_unused(struct state *state); /* with their answers */
void users_free(struct state *state);
