#include "daemon/policy/queues/waitlist.h"

#include "daemon/policy/policy.h"

#include <assert.h>
#include <stdlib.h>

bool request_wants_any(const struct request *request)
{
    return request->impatient || device_set_empty(&request->named);
}

/* Others could join a shared lease, and a reservation is meant to be extended. */
bool request_may_backfill(const struct request *request)
{
    return request->duration != NEVER && !request->shared && request_kind(request)->subject != SUBJECT_TENANT;
}

static void count_demand(struct policy *policy, const struct policy_lease *lease, bool waits)
{
    const struct request *request = &lease->request;
    struct demand *demand = &policy->demand;
    unsigned change = waits ? 1 : -1U;

    policy->waiting_count += change;
    lease->waitlist->urgent += request->impatient || request->parent_id ? change : 0;
    if (lease->waitlist->inside)
        return;
    policy->impatient_count += request->impatient ? change : 0;
    demand->for_any += request_wants_any(request) ? change : 0;
    FOR_EACH_DEVICE(slot, &request->named)
        demand->for_device[slot] += change;
    demand->for_backfill += request_may_backfill(request) ? change : 0;
    if (demand->for_backfill == 0)
        demand->shortest = 0;
    else if (waits && request_may_backfill(request) && (!demand->shortest || request->duration < demand->shortest))
        demand->shortest = request->duration;
}

static struct waitlist_list *list_of(struct policy *policy, const struct waitlist *waitlist)
{
    return waitlist->inside ? &policy->inner_waitlists : &policy->waitlists;
}

/* The waitlist in which the lease belongs, which is made if need be. NULL when out of memory. */
static struct waitlist *waitlist_for(struct policy *policy, const struct policy_lease *lease, bool inside)
{
    uint64_t owner = lease->promotion ? PROMOTED_OWNER : lease->request.owner;
    struct waitlist *waitlist;

    if (inside)
        owner = lease->request.tenant.id;
    LIST_FOREACH(waitlist, &policy->waitlists_by_owner[owner % WAITLIST_BUCKETS], owner_link)
        if (waitlist->owner == owner && waitlist->inside == inside)
            return waitlist;
    waitlist = calloc(1, sizeof(*waitlist));
    if (!waitlist)
        return NULL;
    waitlist->owner = owner;
    waitlist->inside = inside;
    TAILQ_INIT(&waitlist->waiting);
    LIST_INSERT_HEAD(&policy->waitlists_by_owner[owner % WAITLIST_BUCKETS], waitlist, owner_link);
    if (owner == PROMOTED_OWNER)
        TAILQ_INSERT_HEAD(&policy->waitlists, waitlist, link);
    else
        TAILQ_INSERT_TAIL(list_of(policy, waitlist), waitlist, link);
    return waitlist;
}

static void enter(struct policy *policy, struct policy_lease *lease, struct waitlist *waitlist, bool at_front)
{
    struct policy_lease *next = at_front || lease->promotion ? TAILQ_FIRST(&waitlist->waiting) : NULL;

    while (next && next->promotion > lease->promotion)
        next = TAILQ_NEXT(next, link);
    if (next)
        TAILQ_INSERT_BEFORE(next, lease, link);
    else
        TAILQ_INSERT_TAIL(&waitlist->waiting, lease, link);
    waitlist->length++;
    lease->waitlist = waitlist;
    lease->inside = waitlist->inside;
    lease->state = LEASE_WAITING;
    if (lease->promotion > policy->last_promotion)
        policy->last_promotion = lease->promotion;
    if (!waitlist->inside)
        policy->newest_waiter = lease;
    count_demand(policy, lease, true);
    policy->positions_stale = policy->schedule_due = true;
}

/* The promoted requests stay ahead. */
static void begin_turn(struct policy *policy, struct waitlist *waitlist)
{
    struct waitlist *first = TAILQ_FIRST(&policy->waitlists);

    if (waitlist == first)
        return;
    TAILQ_REMOVE(&policy->waitlists, waitlist, link);
    if (first->owner == PROMOTED_OWNER)
        TAILQ_INSERT_AFTER(&policy->waitlists, first, waitlist, link);
    else
        TAILQ_INSERT_HEAD(&policy->waitlists, waitlist, link);
}

bool waitlist_join(struct policy *policy, struct policy_lease *lease, bool at_front)
{
    struct waitlist *waitlist = waitlist_for(policy, lease, lease->inside);

    assert(!lease->waitlist && !lease->operation_under_way);
    if (!waitlist)
        return false;
    if (at_front && !waitlist->inside)
        begin_turn(policy, waitlist);
    enter(policy, lease, waitlist, at_front);
    return true;
}

void waitlists_drop_holds(struct policy *policy)
{
    FOR_EACH_DEVICE(slot, &policy->held)
        policy->devices[slot].held_for = NULL;
    policy->held = (struct device_set){0};
}

void waitlist_leave(struct policy *policy, struct policy_lease *lease)
{
    struct waitlist *waitlist = lease->waitlist;

    assert(lease->state == LEASE_WAITING && waitlist && waitlist->length > 0);
    TAILQ_REMOVE(&waitlist->waiting, lease, link);
    count_demand(policy, lease, false);
    lease->waitlist = NULL;
    lease->position = 0;
    if (policy->newest_waiter == lease)
        policy->newest_waiter = NULL;
    waitlists_drop_holds(policy);
    policy->positions_stale = policy->schedule_due = true;
    if (--waitlist->length == 0) {
        TAILQ_REMOVE(list_of(policy, waitlist), waitlist, link);
        LIST_REMOVE(waitlist, owner_link);
        free(waitlist);
    }
}

bool waitlist_move(struct policy *policy, struct policy_lease *lease, bool inside)
{
    struct waitlist *waitlist = waitlist_for(policy, lease, inside);

    if (!waitlist)
        return false;
    waitlist->length++; /* or it would be freed, if the lease is in it already and alone */
    waitlist_leave(policy, lease);
    waitlist->length--;
    enter(policy, lease, waitlist, false);
    return true;
}

void waitlist_set_duration(struct policy *policy, struct policy_lease *lease, uint64_t duration)
{
    count_demand(policy, lease, false);
    lease->request.duration = duration;
    count_demand(policy, lease, true);
}

void waitlist_end_turn(struct policy *policy, struct waitlist *waitlist)
{
    if (waitlist->owner == PROMOTED_OWNER)
        return;
    TAILQ_REMOVE(&policy->waitlists, waitlist, link);
    TAILQ_INSERT_TAIL(&policy->waitlists, waitlist, link);
}

struct numbering {
    unsigned index, position;
    void (*moved)(struct policy_lease *lease, void *context);
    void *context;
};

static void number(struct numbering *numbering, struct policy_lease *lease)
{
    lease->index = numbering->index++;
    if (lease->position == ++numbering->position)
        return;
    lease->position = numbering->position;
    numbering->moved(lease, numbering->context);
}

static void number_all(struct numbering *numbering, struct waitlist *waitlist)
{
    struct policy_lease *lease;

    TAILQ_FOREACH(lease, &waitlist->waiting, link)
        number(numbering, lease);
}

/* Goes round the owners again and again, numbering one request of each owner that has any left. */
static void number_in_turns(struct numbering *numbering, struct waitlist *first)
{
    struct waitlist *waitlist;

    for (waitlist = first; waitlist; waitlist = waitlist->next_unnumbered) {
        waitlist->unnumbered = TAILQ_FIRST(&waitlist->waiting);
        waitlist->next_unnumbered = TAILQ_NEXT(waitlist, link);
    }
    while (first) {
        for (struct waitlist **link = &first; (waitlist = *link);) {
            struct policy_lease *lease = waitlist->unnumbered;

            waitlist->unnumbered = TAILQ_NEXT(lease, link);
            if (waitlist->unnumbered)
                link = &waitlist->next_unnumbered;
            else
                *link = waitlist->next_unnumbered;
            number(numbering, lease);
        }
    }
}

void policy_number_waitlists(struct policy *policy, void (*moved)(struct policy_lease *lease, void *context),
                             void *context)
{
    struct numbering numbering = {.moved = moved, .context = context};
    struct waitlist *waitlist = TAILQ_FIRST(&policy->waitlists);

    if (!policy->positions_stale)
        return;
    policy->positions_stale = false;
    if (waitlist && waitlist->owner == PROMOTED_OWNER) {
        number_all(&numbering, waitlist);
        waitlist = TAILQ_NEXT(waitlist, link);
    }
    number_in_turns(&numbering, waitlist);
    TAILQ_FOREACH(waitlist, &policy->inner_waitlists, link) {
        numbering.position = 0;
        number_all(&numbering, waitlist);
    }
}

static void free_all(struct waitlist_list *waitlists)
{
    for (struct waitlist *waitlist = TAILQ_FIRST(waitlists), *next; waitlist; waitlist = next) {
        next = TAILQ_NEXT(waitlist, link);
        free(waitlist);
    }
    TAILQ_INIT(waitlists);
}

void policy_free(struct policy *policy)
{
    free_all(&policy->waitlists);
    free_all(&policy->inner_waitlists);
}
