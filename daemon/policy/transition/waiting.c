#include "daemon/policy/transition/waiting.h"

#include "daemon/policy/model/lease.h"
#include "daemon/policy/model/refusal.h"
#include "daemon/policy/model/waiting.h"
#include "daemon/policy/policy.h"
#include "daemon/policy/queues/action_queue.h"
#include "daemon/policy/queues/waitlist.h"
#include "daemon/policy/transition/reservation.h"

#include <inttypes.h>
#include <stddef.h>

enum {
    CHECK_LASTS_MS = 100,
    CHECK_AGAIN_MS = 2000,
    QUIET_WAIT_MS = 2000 /* a wait that is over by then is not worth a word to the holder */
};

static void check_client(struct policy *policy, struct policy_lease *lease)
{
    if (!lease->client_check.under_way)
        lease_due(policy, lease, LEASE_CHECK_CLIENT);
    lease->client_check.under_way = true;
    lease->client_check.due_at = 0;
}

bool waiter_confirm(struct policy *policy, struct policy_lease *lease)
{
    if (!lease->request.stoppable || lease->request.impatient ||
        policy->now < lease->client_check.seen_at + CHECK_LASTS_MS)
        return true;
    check_client(policy, lease);
    return false;
}

void waiter_watch(struct policy *policy, struct policy_lease *lease)
{
    struct client_check *check = &lease->client_check;

    if (!lease->request.stoppable || check->under_way || check->due_at)
        return;
    check->due_at = check->seen_at + CHECK_AGAIN_MS;
    lease_due(policy, lease, LEASE_SAVE);
}

void waiter_timer(struct policy *policy, struct policy_lease *lease)
{
    if (lease->client_check.due_at && policy->now >= lease->client_check.due_at)
        check_client(policy, lease);
}

void policy_client_seen(struct policy *policy, struct policy_lease *lease, bool stopped)
{
    lease->client_check = (struct client_check){.seen_at = policy->now};
    if (lease->state != LEASE_WAITING)
        return;
    policy->schedule_due = true;
    if (request_may_backfill(&lease->request) && lease->id != policy->tried_gaps.lender_id)
        policy->tried_gaps = (struct tried_gaps){0};
    if (lease->stopped == stopped)
        return;
    lease->stopped = stopped;
    lease_due(policy, lease, LEASE_SAVE);
    reservations_reconsider(policy);
    holders_reconsider(policy);
}

bool policy_promote(struct policy *policy, struct policy_lease *lease, struct refusal *refusal)
{
    if (!lease->waitlist)
        return refuse(refusal, REFUSED_UNAVAILABLE, "lease %" PRIu64 " is not waiting, so it has no place in line",
                      lease->id);

    uint64_t before = lease->promotion;
    lease->promotion = policy->last_promotion + 1;
    if (!waitlist_move(policy, lease, lease->inside)) {
        lease->promotion = before;
        return refuse(refusal, REFUSED_UNAVAILABLE, "the daemon is out of memory: try again");
    }
    lease_due(policy, lease, LEASE_SAVE);
    return true;
}

void holder_reconsider(struct policy *policy, struct policy_lease *lease)
{
    const struct waitlist *first = TAILQ_FIRST(&policy->waitlists);
    bool others_wait = first && (first->owner != lease->request.owner || TAILQ_NEXT(first, link));

    /* Nobody reads what a service, a batch job or a container is told. */
    if (!others_wait || lease->state != LEASE_ACTIVE || lease->told_wanted || lease->tell_wanted_at ||
        lease->outer_id || lease->backfill.ends_by || lease_is_external(lease) ||
        request_kind(&lease->request)->configured)
        return;
    lease->tell_wanted_at = policy->now + QUIET_WAIT_MS;
    lease_due(policy, lease, LEASE_SAVE);
}

void holders_reconsider(struct policy *policy)
{
    struct policy_lease *lease;

    TAILQ_FOREACH(lease, &policy->granted, link)
        holder_reconsider(policy, lease);
}

void holder_timer(struct policy *policy, struct policy_lease *lease)
{
    if (!lease->tell_wanted_at || policy->now < lease->tell_wanted_at)
        return;
    lease->tell_wanted_at = 0;
    lease->told_wanted = lease_wanted_by(policy, lease) != NULL;
    if (lease->told_wanted)
        lease_due(policy, lease, LEASE_WARN_WANTED);
}
