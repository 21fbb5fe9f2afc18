#include "daemon/ipc/user_quota.h"

#include <assert.h>
#include <stdlib.h>

struct user_quota *user_quota_ref(struct user_quotas *quotas, uid_t uid)
{
    struct user_quota *quota;

    LIST_FOREACH(quota, &quotas->buckets[uid % USER_QUOTA_BUCKETS], link)
        if (quota->uid == uid)
            break;
    if (!quota && (quota = calloc(1, sizeof(*quota)))) {
        quota->uid = uid;
        TAILQ_INIT(&quota->waiting);
        LIST_INSERT_HEAD(&quotas->buckets[uid % USER_QUOTA_BUCKETS], quota, link);
    }
    if (quota)
        quota->connections++;
    return quota;
}

void user_quota_unref(struct user_quota *quota)
{
    if (!quota || --quota->connections > 0)
        return;
    assert(quota->unread_bytes == 0 && TAILQ_EMPTY(&quota->waiting));
    LIST_REMOVE(quota, link);
    free(quota);
}
