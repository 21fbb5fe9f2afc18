/* Tenants who leave their GPUs idle, and tenants who were on a GPU before its fence. */
#include "world.h"

#include <limits.h>

static struct policy *const policy = &world.policy;

static bool anybody_else_waits(const struct policy_lease *lease)
{
    for (const struct job *job = world.jobs; job < world.jobs + LEASES_MAX; job++)
        if (job->in_use && job->lease.state == LEASE_WAITING && job->lease.request.owner != lease->request.owner)
            return true;
    return false;
}

void finish_usage_check(struct job *job)
{
    struct policy_lease *lease = &job->lease;
    enum usage usage = below(5) ? (enum usage)below(2) : USAGE_WORK;
    bool was_active = lease->state == LEASE_ACTIVE;
    bool may_lapse = lease->request.booked && !lease->booking.taken_up;

    if (usage == USAGE_WORK && was_active) {
        job->worked_at = policy->now;
        job->warned_idle = false;
    }
    policy_usage(policy, lease, usage);
    if (!was_active || lease->state == LEASE_ACTIVE)
        return;
    if (may_lapse && lease->cause == END_RECLAIMED && usage != USAGE_WORK)
        return;
    if (lease->cause != END_RECLAIMED) {
        REQUIRE(usage == USAGE_NONE, "a logout ends no lease whose GPU is open");
        return;
    }
    REQUIRE(usage != USAGE_WORK && policy->now >= time_after(job->worked_at, policy->settings.reclaim_idle),
            "only a lease that has run nothing for ReclaimIdle= is reclaimed");
    REQUIRE(job->warned_idle && anybody_else_waits(lease), "a lease is reclaimed after a warning, and for a waiter");
    REQUIRE(!lease->outer_id, "a job inside a reservation is reclaimed only with it");
    world.reclaims++;
}

/* The daemon does this every few seconds, unasked. */
void usage_is_checked(void)
{
    for (struct job *job = world.jobs; job < world.jobs + LEASES_MAX; job++)
        if (job->in_use)
            finish_usage_check(job);
}

void report_occupant(struct policy_device *device)
{
    const struct true_device *known = truth(device_slot(policy, device));

    policy_occupant_seen(policy, device, known->held_by == ANYBODY && known->occupant ? known->occupant : NO_TENANT);
}

void reserve(const struct policy_device *device, uint64_t tenant)
{
    struct job *job = world.jobs;
    struct refusal refusal;

    while (job->in_use)
        if (++job == world.jobs + LEASES_MAX)
            return;
    *job = (struct job){.lease = {.id = ++world.next_id,
                                  .request = {.kind = LEASE_RESERVATION,
                                              .tenant = {.id = tenant},
                                              .owner = tenant,
                                              .count = 1,
                                              .give_up_at = NEVER,
                                              .duration = 1 + below(1000),
                                              .allowed_gpus = UINT64_MAX,
                                              .max_devices = UINT_MAX,
                                              .max_duration = NEVER,
                                              .weight = 1}}};
    device_set_add(&job->lease.request.named, device_slot(policy, device));
    job->in_use = policy_request(policy, &job->lease, &refusal);
}

/* Its processes are now the lease's, and whatever else was in the GPU still is. */
void check_adoption(const struct policy_lease *lease, struct true_device *known)
{
    REQUIRE(lease->request.kind == LEASE_RESERVATION && known->occupant == lease->request.tenant.id,
            "only the user who has a GPU to themself adopts it");
    REQUIRE(known->stored.dirty_state == DIRTY_UNKNOWN && known->stored.vram == DIRTY_UNKNOWN,
            "an adopted GPU is cleaned and wiped afterwards, whoever is next");
    known->held_by = 0;
    known->data_of = ANYBODY;
    world.adoptions++;
}
