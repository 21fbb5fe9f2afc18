/* What each user has of the daemon. Their subordinate uids have no accounts, and use this one. */
#pragma once

#include "common/base/users.h"
#include "daemon/daemon.h"

struct account {
    struct server *server;
    uid_t uid;
    char name[USER_NAME_SIZE];
    bool local; /* in /etc/passwd */

    /* See lookup.h. An account that has been asked about is kept for the answer's sake. */
    struct asking lookup;
    bool found, wants_groups;
    gid_t *groups;
    size_t group_count;
    uint64_t checked_generation; /* in which no unresolved name is theirs */
    bool is_range;               /* it stands for subordinate uids, and has their owner's name */
    uid_t range_owner;

    unsigned connections;
    unsigned leases;
    unsigned helpers; /* that its requests have started */
    size_t unread_bytes;
    TAILQ_HEAD(, peer) asking;
    TAILQ_ENTRY(account) turn_link;
    LIST_ENTRY(account) link;
};

/* NULL when out of memory. After lowering a count, or raising none, call account_drop_if_unused. */
struct account *account_get(struct server *server, uid_t uid);
void account_drop_if_unused(struct account *account);

/* For a user on whose behalf root asks, until the directory answers. `name` may be NULL. */
void account_suggest_name(struct account *account, const char *name);

void accounts_drop_unused(struct server *server); /* with their answers */
void accounts_free(struct server *server);
