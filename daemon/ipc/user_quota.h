/* What one user's connections hold of the daemon. A quota exists for as long as it has a connection. */
#pragma once

#include <stddef.h>
#include <sys/queue.h>
#include <sys/types.h>

struct user_quota {
    uid_t uid;
    unsigned connections;
    size_t unread_bytes;

    TAILQ_HEAD(, fair_entry) waiting; /* these two are the fair queue's */
    TAILQ_ENTRY(user_quota) fair_link;

    LIST_ENTRY(user_quota) link;
};

enum {
    USER_QUOTA_BUCKETS = 251
};

struct user_quotas {
    LIST_HEAD(, user_quota) buckets[USER_QUOTA_BUCKETS];
};

/* Counts one more connection. NULL when out of memory. */
struct user_quota *user_quota_ref(struct user_quotas *quotas, uid_t uid);

/* Also takes NULL. */
void user_quota_unref(struct user_quota *quota);
