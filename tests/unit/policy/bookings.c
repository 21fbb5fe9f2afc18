/* Bookings in the model: making them, moving the date, and what is promised to their tenants and to everybody else. */
#include "world.h"

static struct policy *const policy = &world.policy;

static bool is_pending(const struct job *job)
{
    return job->in_use && job->lease.request.booked && job->lease.state == LEASE_WAITING;
}

static bool runs_into_booking(const struct policy_lease *lease, const struct device_set *devices, uint64_t expiry,
                              bool own_too)
{
    FOR_EACH_JOB(job)
        if (is_pending(job) && (own_too || job->lease.request.tenant.id != lease->request.tenant.id) &&
            job->lease.request.starts_at < expiry && device_set_overlaps(&job->lease.request.named, devices))
            return true;
    return false;
}

static void check_new_booking(const struct job *made)
{
    const struct request *booked = &made->lease.request;
    struct device_set at_start = booked->named;
    unsigned count = 0;

    FOR_EACH_JOB(job) {
        const struct request *other = &job->lease.request;

        if (job != made && job->in_use && job->lease.state == LEASE_ACTIVE && other->kind == LEASE_RESERVATION &&
            job->lease.expires_at != NEVER && job->lease.expires_at > booked->starts_at)
            REQUIRE(!device_set_overlaps(&job->lease.devices, &booked->named), "no time is booked twice");
        if (job == made || !is_pending(job))
            continue;
        REQUIRE(other->starts_at >= booked->ends_at || booked->starts_at >= other->ends_at ||
                    !device_set_overlaps(&other->named, &booked->named),
                "no time is booked twice");
        count += other->owner == booked->owner;
        if (other->owner == booked->owner && other->starts_at <= booked->starts_at &&
            other->ends_at > booked->starts_at)
            at_start = device_set_either(&at_start, &other->named);
    }
    REQUIRE(count < policy->settings.max_bookings && device_set_count(&at_start) <= booked->max_devices &&
                booked->starts_at - policy->now <= policy->settings.book_ahead,
            "a booking keeps to its user's limits");
}

void book(struct job *job)
{
    struct request *asked = &job->lease.request;
    struct refusal refusal;

    asked->kind = LEASE_RESERVATION;
    asked->booked = true;
    asked->impatient = asked->stoppable = false;
    asked->give_up_at = NEVER;
    asked->duration = 1 + below(1000);
    asked->starts_at = policy->now + below(600);
    asked->ends_at = asked->starts_at + asked->duration;
    job->in_use = policy_request(policy, &job->lease, &refusal);
    if (job->in_use)
        check_new_booking(job);
}

void date_is_set(void)
{
    uint64_t step = below(200);
    bool forward = below(2);

    FOR_EACH_JOB(job) {
        const struct request *request = &job->lease.request;

        if (is_pending(job) && forward && request->starts_at > step)
            policy_booking_moved(policy, &job->lease, &request->named, request->starts_at - step,
                                 request->ends_at - step);
        else if (is_pending(job) && !forward)
            policy_booking_moved(policy, &job->lease, &request->named, request->starts_at + step,
                                 request->ends_at + step);
    }
}

/* A booking is stored by its date, and apart from the leases that it has cut short. */
void bookings_change_while_down(void)
{
    uint64_t step = below(200);

    FOR_EACH_JOB(job) {
        if (!job->is_stored || !booking_is_pending(&job->stored))
            continue;
        job->stored.request.starts_at += step;
        job->stored.request.ends_at += step;
        job->is_stored = below(4) != 0;
    }
}

void extend(struct policy_lease *lease, uint64_t by)
{
    if (!bookings_allow_extension(policy, lease, by, NULL))
        return;
    policy_extend(policy, lease, by);
    REQUIRE(lease->outer_id || !runs_into_booking(lease, &lease->devices, lease->expires_at, false),
            "nobody extends past a booking");
}

static void check_placement(const struct policy_lease *lease)
{
    const struct request *request = &lease->request;
    uint64_t expiry = time_after(policy->now, request->duration);
    struct device_set others = request_suitable(policy, request, &policy->listed);

    REQUIRE(!runs_into_booking(lease, &lease->devices, policy->now + 1, true), "a booking goes before the line");
    if (request_size(request) > 1 || request->shared || request->power_level || policy->waiting_count > 0 ||
        !runs_into_booking(lease, &lease->devices, expiry, true))
        return;
    FOR_EACH_DEVICE(slot, &others) {
        struct device_set alone = {0};

        device_set_add(&alone, slot);
        REQUIRE(!device_is_free(&policy->devices[slot]) || runs_into_booking(lease, &alone, expiry, true),
                "a job keeps clear of bookings where it can");
    }
}

static void check_beginning(struct job *job)
{
    const struct policy_lease *lease = &job->lease;

    job->told_expiry = lease->booking.full_expiry;
    if (lease->request.booked) {
        REQUIRE(policy->now >= lease->request.starts_at &&
                    (lease->expires_at <= lease->request.ends_at || lease->expires_at == policy->now),
                "a booking keeps to its time");
        world.bookings++;
    }
    if (lease->outer_id || lease->adopts || lease_is_external(lease)) {
        REQUIRE(!lease->booking.cut_by, "a booking waits for a lease that was there first or cannot be told");
        return;
    }
    REQUIRE(lease->booking.cut_by || !runs_into_booking(lease, &lease->devices, lease->expires_at, false),
            "a new lease gives way to a booking");
    REQUIRE(job->told_of_booking || !lease->booking.cut_by, "a job that a booking may end is told when it starts");
}

static const struct request *booking_told_to(const struct policy_lease *lease)
{
    FOR_EACH_JOB(job)
        if (is_pending(job) && job->lease.id == lease->booking.cut_by)
            return &job->lease.request;
    return NULL;
}

void lease_timer_fires(struct policy_lease *lease)
{
    bool was_active = lease->state == LEASE_ACTIVE;

    policy_lease_timer(policy, lease);
    if (!was_active || lease->state == LEASE_ACTIVE || lease->cause != END_EXPIRED || !lease_is_cut_short(lease))
        return;

    const struct request *booked = booking_told_to(lease);
    REQUIRE(booked && booked->starts_at <= policy->now && policy->now < booked->ends_at,
            "a job is ended only within a booking's time");
}

static void check_cut(const struct policy_lease *lease)
{
    const struct request *booked = booking_told_to(lease);
    bool awaited = false;

    REQUIRE(booked && booked->starts_at <= policy->now && lease->expires_at < booked->ends_at,
            "a job is ended only within a booking's time");
    FOR_EACH_JOB(job) {
        const struct policy_lease *other = &job->lease;

        if (!job->in_use)
            continue;
        awaited |= other->waitlist && other->request.tenant.id == booked->tenant.id;
        REQUIRE(other->state != LEASE_ACTIVE || other->outer_id || other->booking.cut_by == lease->booking.cut_by ||
                    !device_set_overlaps(&other->devices, &booked->named),
                "no job is ended for a booking that cannot begin");
    }
    REQUIRE(awaited, "no job is ended for a booking that nobody has come for");
    world.cuts++;
}

void check_booking_action(struct action action)
{
    struct job *job = (struct job *)action.lease;

    if (action.kind == LEASE_ADMIT && !job->placed && job->lease.state == LEASE_ADMITTING && !job->lease.outer_id &&
        !job->lease.request.booked && !job->lease.adopts)
        check_placement(&job->lease);
    if (action.kind == LEASE_ADMIT)
        job->placed = true;
    if (action.kind == LEASE_WARN_BOOKING)
        job->told_of_booking = true;
    if (action.kind == LEASE_BEGAN && job->lease.state == LEASE_ACTIVE)
        check_beginning(job);
}

static bool usage_is_being_checked(const struct job *job)
{
    for (size_t i = 0; i < world.operation_count; i++)
        if (world.operations[i].action.kind == LEASE_CHECK_USAGE && world.operations[i].lease_id == job->lease.id)
            return true;
    return false;
}

void check_bookings(void)
{
    FOR_EACH_JOB(job) {
        const struct policy_lease *lease = &job->lease;

        if (is_pending(job))
            REQUIRE(lease_deadline(policy, lease) <= lease->request.ends_at, "a booking keeps to its time");
        if (is_pending(job) && lease->request.starts_at <= policy->now)
            REQUIRE(lease_deadline(policy, lease) <= time_after(policy->now + 1, policy->settings.booking_lapse),
                    "a booking that cannot begin comes up for lapsing");
        if (!job->in_use || lease->state != LEASE_ACTIVE)
            continue;
        REQUIRE(lease->expires_at >= job->told_expiry || (job->told_of_booking && lease_is_cut_short(lease)),
                "a booking ends only a job that was told at its start");
        if (lease_is_cut_short(lease) && !policy->schedule_due)
            check_cut(lease);
        if (lease->request.booked && !lease->booking.taken_up)
            REQUIRE(lease_deadline(policy, lease) <= time_after(lease->since, policy->settings.booking_lapse) ||
                        usage_is_being_checked(job),
                    "a booking that is not taken up lapses");
    }
}

void cancel_bookings_not_due(void)
{
    FOR_EACH_JOB(job)
        if (is_pending(job) &&
            (job->lease.request.starts_at > policy->now || job->lease.request.ends_at <= policy->now))
            policy_end(policy, &job->lease, END_RELEASED, "it was cancelled");
}
