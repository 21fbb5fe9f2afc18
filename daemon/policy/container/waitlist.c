#include "daemon/policy/container/waitlist.h"

#include "daemon/policy/policy.h"

#include <assert.h>
#include <stdlib.h>

bool request_wants_any(const struct request *request)
{
    return request->impatient || device_set_empty(&request->named);
}

static void count_demand(struct policy *policy, const struct request *request, bool waits)
{
    unsigned change = waits ? 1 : -1U;

    policy->waiting_count += change;
    policy->impatient_count += request->impatient ? change : 0;
    policy->demand.for_any += request_wants_any(request) ? change : 0;
    FOR_EACH_DEVICE(slot, &request->named)
        policy->demand.for_device[slot] += change;
}

bool waitlist_join(struct policy *policy, struct policy_lease *lease, bool at_front)
{
    struct waitlist *waitlist;

    assert(!lease->waitlist && !lease->operation_under_way);
    LIST_FOREACH(waitlist, &policy->waitlists_by_owner[lease->request.owner % WAITLIST_BUCKETS], owner_link)
        if (waitlist->owner == lease->request.owner)
            break;
    if (!waitlist) {
        waitlist = calloc(1, sizeof(*waitlist));
        if (!waitlist)
            return false;
        waitlist->owner = lease->request.owner;
        TAILQ_INIT(&waitlist->waiting);
        LIST_INSERT_HEAD(&policy->waitlists_by_owner[waitlist->owner % WAITLIST_BUCKETS], waitlist, owner_link);
        TAILQ_INSERT_TAIL(&policy->waitlists, waitlist, link);
    }
    if (at_front) {
        TAILQ_REMOVE(&policy->waitlists, waitlist, link);
        TAILQ_INSERT_HEAD(&policy->waitlists, waitlist, link);
        TAILQ_INSERT_HEAD(&waitlist->waiting, lease, link);
    } else {
        TAILQ_INSERT_TAIL(&waitlist->waiting, lease, link);
    }
    waitlist->length++;
    lease->waitlist = waitlist;
    lease->state = LEASE_WAITING;
    policy->newest_waiter = lease;
    count_demand(policy, &lease->request, true);
    policy->positions_stale = policy->schedule_due = true;
    return true;
}

void waitlist_leave(struct policy *policy, struct policy_lease *lease)
{
    struct waitlist *waitlist = lease->waitlist;

    assert(lease->state == LEASE_WAITING && waitlist && waitlist->length > 0);
    TAILQ_REMOVE(&waitlist->waiting, lease, link);
    lease->waitlist = NULL;
    lease->position = 0;
    if (policy->newest_waiter == lease)
        policy->newest_waiter = NULL;
    count_demand(policy, &lease->request, false);
    policy->positions_stale = policy->schedule_due = true;
    if (--waitlist->length == 0) {
        TAILQ_REMOVE(&policy->waitlists, waitlist, link);
        LIST_REMOVE(waitlist, owner_link);
        free(waitlist);
    }
}

void waitlist_end_turn(struct policy *policy, struct waitlist *waitlist)
{
    TAILQ_REMOVE(&policy->waitlists, waitlist, link);
    TAILQ_INSERT_TAIL(&policy->waitlists, waitlist, link);
}

/* Goes round the owners again and again, numbering one request of each owner that has any left. */
void policy_number_waitlists(struct policy *policy, void (*moved)(struct policy_lease *lease, void *context),
                             void *context)
{
    struct waitlist *first = TAILQ_FIRST(&policy->waitlists);
    struct waitlist *waitlist;

    if (!policy->positions_stale)
        return;
    policy->positions_stale = false;
    TAILQ_FOREACH(waitlist, &policy->waitlists, link) {
        waitlist->unnumbered = TAILQ_FIRST(&waitlist->waiting);
        waitlist->next_unnumbered = TAILQ_NEXT(waitlist, link);
    }
    for (unsigned position = 0; first;) {
        for (struct waitlist **link = &first; (waitlist = *link);) {
            struct policy_lease *lease = waitlist->unnumbered;

            waitlist->unnumbered = TAILQ_NEXT(lease, link);
            if (waitlist->unnumbered)
                link = &waitlist->next_unnumbered;
            else
                *link = waitlist->next_unnumbered;
            if (lease->position != ++position) {
                lease->position = position;
                moved(lease, context);
            }
        }
    }
}

void policy_free(struct policy *policy)
{
    for (struct waitlist *waitlist = TAILQ_FIRST(&policy->waitlists), *next; waitlist; waitlist = next) {
        next = TAILQ_NEXT(waitlist, link);
        free(waitlist);
    }
    TAILQ_INIT(&policy->waitlists);
}
