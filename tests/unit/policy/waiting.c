/* What happens to waiting requests in the model, and the promises about who goes next. */
#include "world.h"

#include "daemon/policy/model/limits.h"

#include <limits.h>

enum {
    CROWD_DURATION = 1500,
    CROWD_STEP = 100
};

static struct policy *const policy = &world.policy;

static struct job *job_with_id(uint64_t id)
{
    FOR_EACH_JOB(job)
        if (job->in_use && job->lease.id == id)
            return job;
    return NULL;
}

static bool is_inner_job(const struct job *job)
{
    enum lease_kind kind = job->lease.request.kind;

    return job->in_use && job->lease.outer_id && (kind == LEASE_JOB || kind == LEASE_PROCESS);
}

void add_waiting_terms(struct request *request)
{
    const struct job *parent = &world.jobs[below(LEASES_MAX)];

    request->stoppable = below(2);
    if (!is_inner_job(parent) || parent->lease.state != LEASE_ACTIVE)
        return;
    request->parent_id = parent->lease.id;
    request->tenant = parent->lease.request.tenant;
    request->owner = parent->lease.request.owner;
    request->weight = parent->lease.request.weight;
}

bool waits_for_child(const struct job *job)
{
    FOR_EACH_JOB(child)
        if (child->in_use && child->lease.request.parent_id == job->lease.id &&
            (child->lease.inside || child->lease.outer_id))
            return true;
    /* A reservation is kept until its jobs are done. */
    if (lease_is_user_wide(&job->lease))
        FOR_EACH_JOB(inner)
            if (inner->in_use && inner->lease.inside && inner->lease.request.tenant.id == job->lease.request.tenant.id)
                return true;
    return false;
}

void continue_client(struct job *job)
{
    job->client_stopped = job->known_stopped = false;
    if (job->lease.stopped)
        policy_client_seen(policy, &job->lease, false);
}

void finish_client_check(struct job *job)
{
    job->known_stopped = job->client_stopped && job->lease.state == LEASE_WAITING;
    policy_client_seen(policy, &job->lease, job->client_stopped);
}

static void ignore_move(struct policy_lease *lease, void *context)
{
    (void)lease;
    (void)context;
}

void waiter_acts(void)
{
    struct job *job = &world.jobs[below(LEASES_MAX)];
    struct refusal refusal;

    if (!job->in_use)
        return;
    if (job->client_stopped) {
        continue_client(job);
    } else if (job->lease.request.stoppable && below(2)) {
        job->client_stopped = job->lease.state == LEASE_WAITING && !job->lease.request.booked;
    } else if (policy_promote(policy, &job->lease, &refusal)) {
        policy_number_waitlists(policy, ignore_move, NULL);
        REQUIRE(job->lease.position == 1, "a promoted request is next");
    }
}

/* Without the borrower, the lender could not have started before the borrowed devices are back. */
static void check_backfill(const struct policy_lease *borrower, const struct request *lender)
{
    const struct policy_settings *settings = &policy->settings;
    uint64_t back_at = borrower->backfill.ends_by + settings->kill_grace + settings->handover_time;
    struct device_set in_time = request_suitable(policy, lender, &policy->listed);
    struct device_set picked;

    REQUIRE(policy->now + settings->handover_time + borrower->request.duration <= borrower->backfill.ends_by,
            "a backfilled job gets all of its time");
    FOR_EACH_JOB(job)
        if (job->in_use && job->lease.state == LEASE_ACTIVE && !job->lease.outer_id && job->lease.expires_at != NEVER &&
            job->lease.expires_at >= back_at)
            in_time = device_set_without(&in_time, &job->lease.devices);
    REQUIRE(!request_pick(policy, lender, &in_time, &picked), "backfill delays nobody");
    REQUIRE(tenant_may_have_more(policy, lender, NULL), "backfill delays nobody");
    world.backfills++;
}

void check_admission(const struct job *job)
{
    const struct policy_lease *lease = &job->lease;
    const struct job *lender = job_with_id(lease->backfill.lender_id);

    if (lease->state != LEASE_ADMITTING)
        return;
    /* A lease that does not queue inside its reservation keeps nobody waiting there. */
    if (!lease->outer_id || (is_inner_job(job) && !lease->request.parent_id))
        REQUIRE(!job->known_stopped, "a stopped waiter gets no GPU");
    if (lender)
        check_backfill(lease, &lender->lease.request);
    if (!is_inner_job(job) || lease->request.parent_id)
        return;
    FOR_EACH_JOB(other)
        if (other != job && is_inner_job(other) && !other->lease.request.parent_id &&
            device_set_overlaps(&other->lease.devices, &lease->devices))
            REQUIRE(lease->request.shared && other->lease.request.shared, "a reserved GPU runs one job at a time");
}

void check_told_wanted(struct job *job)
{
    REQUIRE(++job->times_told == 1, "a holder hears only once that somebody waits");
}

static void check_waiter(const struct job *job, uint32_t *indexes)
{
    const struct policy_lease *lease = &job->lease;
    struct device_set reserved = tenant_reserved_devices(policy, lease->request.tenant.id);

    REQUIRE(lease->index < policy->waiting_count && !(*indexes >> lease->index & 1), "each waiter has its own place");
    *indexes |= 1U << lease->index;
    REQUIRE(!lease->inside || !device_set_empty(&reserved), "no job waits in a reservation that has ended");
    REQUIRE(!lease->stopped || job->client_stopped, "only a stopped waiter is passed over");
    if (!lease->inside && lease->request.duration != NEVER && !lease->request.shared && !lease_is_user_wide(lease))
        REQUIRE(policy->demand.shortest && policy->demand.shortest <= lease->request.duration,
                "backfill overlooks no short request");
    world.inner_waits += lease->inside;
    world.stops += lease->stopped;
}

/* The scheduler's shortcuts overlook nobody: a full pass starts no lease that they have left waiting. */
static void check_shortcuts(void)
{
    if (device_set_empty(&policy->tried_gaps.devices))
        return;
    policy->schedule_due = true;
    settle(UINT_MAX);

    unsigned waiting = policy->waiting_count;
    policy->tried_gaps = (struct tried_gaps){0};
    policy->schedule_due = true;
    settle(UINT_MAX);
    REQUIRE(policy->waiting_count == waiting, "backfill overlooks no short request");
}

void check_waiting(void)
{
    uint32_t indexes = 0;

    check_shortcuts();
    policy_number_waitlists(policy, ignore_move, NULL);
    FOR_EACH_JOB(job) {
        const struct policy_lease *lease = &job->lease;

        if (job->in_use && lease->state == LEASE_WAITING && !lease->request.booked)
            check_waiter(job, &indexes);
        else if (job->in_use && lease->state == LEASE_ACTIVE && lease->backfill.ends_by)
            REQUIRE(lease->expires_at <= lease->backfill.ends_by || lease->expires_at == lease->since,
                    "a backfilled job ends in time");
    }
    FOR_EACH_DEVICE(slot, &policy->held)
        REQUIRE(policy->devices[slot].held_for->state == LEASE_WAITING && !policy->devices[slot].held_for->stopped,
                "a GPU is held only for a request that can take it");
}

static void finish_all(void)
{
    for (settle(UINT_MAX); world.operation_count; settle(UINT_MAX))
        finish_operation(below((unsigned)world.operation_count));
    check_promises();
    check_waiting();
}

static struct job *ask(uint64_t tenant, const struct device_set *named, uint64_t duration)
{
    struct refusal refusal;

    FOR_EACH_JOB(job) {
        if (job->in_use)
            continue;
        *job = (struct job){.lease = {.id = ++world.next_id,
                                      .request = {.tenant.id = tenant,
                                                  .owner = tenant,
                                                  .count = 1,
                                                  .named = *named,
                                                  .give_up_at = NEVER,
                                                  .duration = duration,
                                                  .allowed_gpus = UINT64_MAX,
                                                  .max_devices = UINT_MAX,
                                                  .max_duration = NEVER,
                                                  .stoppable = true,
                                                  .weight = 1}}};
        job->in_use = policy_request(policy, &job->lease, &refusal);
        finish_all();
        return job;
    }
    return NULL;
}

static void ask_for_a_partition(uint64_t duration)
{
    struct device_set one = {0};

    device_set_add(&one, world.devices[GPUS - 1 + below(DEVICES - GPUS + 1)].slot);
    ask(1 + below(TENANTS), &one, duration);
}

/* On a machine at rest, small jobs keep coming and extend if they may, while one request wants all of their devices.
 * It starts once the lease that it found has expired. */
void crowd_the_line(void)
{
    struct device_set partitions = devices_of_gpu(policy, world.devices[DEVICES - 1].slot);
    uint64_t promised = policy->now + CROWD_DURATION;
    struct refusal refusal;

    /* Waiting for a helper has counted as slow hand-overs so far, which would leave no gap. */
    start_daemon(false);
    finish_all();
    ask_for_a_partition(CROWD_DURATION);

    const struct job *large = ask(TENANTS + 1, &partitions, NEVER);
    while (large->lease.state == LEASE_WAITING) {
        REQUIRE(policy->now < promised, "a large request is neither starved nor delayed");
        ask_for_a_partition(1 + below(CROWD_DURATION) / (1 + below(8)));
        policy_set_time(policy, policy->now + CROWD_STEP);
        FOR_EACH_JOB(job) {
            if (job->in_use && job->lease.id > large->lease.id && policy_may_extend(&job->lease, CROWD_STEP, &refusal))
                policy_extend(policy, &job->lease, CROWD_STEP);
            if (job->in_use && lease_deadline(policy, &job->lease) <= policy->now)
                policy_lease_timer(policy, &job->lease);
        }
        finish_all();
    }
    REQUIRE(large->lease.state == LEASE_ACTIVE, "a large request is neither starved nor delayed");
}
