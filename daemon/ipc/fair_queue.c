#include "daemon/ipc/fair_queue.h"

#include <assert.h>

void fair_queue_init(struct fair_queue *queue)
{
    TAILQ_INIT(&queue->users);
}

void fair_queue_push(struct fair_queue *queue, struct fair_entry *entry, struct user_quota *quota)
{
    assert(!entry->quota);
    if (TAILQ_EMPTY(&quota->waiting))
        TAILQ_INSERT_TAIL(&queue->users, quota, fair_link);
    TAILQ_INSERT_TAIL(&quota->waiting, entry, link);
    entry->quota = quota;
}

void fair_queue_remove(struct fair_queue *queue, struct fair_entry *entry)
{
    struct user_quota *quota = entry->quota;

    if (!quota)
        return;
    entry->quota = NULL;
    TAILQ_REMOVE(&quota->waiting, entry, link);
    if (TAILQ_EMPTY(&quota->waiting))
        TAILQ_REMOVE(&queue->users, quota, fair_link);
}

struct fair_entry *fair_queue_pop(struct fair_queue *queue)
{
    struct user_quota *quota = TAILQ_FIRST(&queue->users);

    if (!quota)
        return NULL;
    /* The last user goes to the back only now, so that it is also behind those who came during its request. */
    if (quota->uid == queue->last_served) {
        TAILQ_REMOVE(&queue->users, quota, fair_link);
        TAILQ_INSERT_TAIL(&queue->users, quota, fair_link);
        quota = TAILQ_FIRST(&queue->users);
    }

    struct fair_entry *entry = TAILQ_FIRST(&quota->waiting);
    queue->last_served = quota->uid;
    fair_queue_remove(queue, entry);
    return entry;
}
