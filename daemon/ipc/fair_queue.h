/* The connections that have a request to read. Users take turns, one request each, however many connections they have,
 * so a flood delays another user by one request. */
#pragma once

#include "daemon/ipc/user_quota.h"

struct fair_entry {
    struct user_quota *quota; /* NULL while it is not queued */
    TAILQ_ENTRY(fair_entry) link;
};

struct fair_queue {
    TAILQ_HEAD(, user_quota) users;
    uid_t last_served;
};

void fair_queue_init(struct fair_queue *queue);
void fair_queue_push(struct fair_queue *queue, struct fair_entry *entry, struct user_quota *quota);

/* Does nothing to an entry that is not queued. */
void fair_queue_remove(struct fair_queue *queue, struct fair_entry *entry);

/* NULL when the queue is empty. */
struct fair_entry *fair_queue_pop(struct fair_queue *queue);
