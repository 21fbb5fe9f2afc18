/* Shared leases and time slices, on the policy with simulated workers, cleaner and clock. */
#include "daemon/policy/policy.h"

#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum {
    ALICE = 1,
    BOB,
    CAROL,
    JOBS = 32,
    TICK = 10,
    SLICE = 4000,
    GRACE = 20000,
    HALT = 250, /* after the cleaner, under isolation */
    MINUTE = 60000,
    HOUR = 60 * MINUTE,
};

struct job {
    struct policy_lease lease; /* first, so that the policy's pointer is ours */
    bool busy, running, deaf;
    uint64_t stop_takes;
    uint64_t obeys_at; /* 0 with no command waiting */
};

static struct policy policy;
static struct policy_device *const gpu = &policy.devices[0];
static struct device_listing listings[2];
static struct job jobs[JOBS];
static size_t job_count;
static struct refusal refusal;
static uint64_t cleaned_at, halted_until, time_of[JOBS], data_of;
static unsigned cleans, seed;

static void settle(void)
{
    for (struct action action; policy_next_action(&policy, &action);) {
        struct job *job = (struct job *)action.lease;
        if (action.kind == DEVICE_SCAN)
            policy_scanned(&policy, action.device, HOLDERS_NONE, "");
        else if (action.kind == DEVICE_CLEAN)
            policy_cleaned(&policy, action.device, true);
        else if (action.kind == DEVICE_ISOLATE)
            policy_isolated(&policy, action.device);
        else if (action.kind == DEVICE_CLEAN_SLICE)
            cleaned_at = policy.now + 10 + (uint64_t)rand_r(&seed) % 100;
        else if (action.kind == LEASE_ADMIT)
            policy_admitted(&policy, action.lease, NULL);
        else if (action.kind == LEASE_OPEN)
            policy_opened(&policy, action.lease, NULL);
        else if (action.kind == LEASE_TIMESLICE)
            job->obeys_at =
                policy.now + 1 + (job->lease.timeslice.may_run ? 0 : job->stop_takes + (uint64_t)rand_r(&seed) % 50);
        else if (action.kind == LEASE_EVICT)
            job->running = false, policy_evicted(&policy, action.lease, NULL);
    }
}

static void start(size_t gpus, enum cleaning_level cleaning, enum slicing_rule slicing)
{
    memset(&policy, 0, sizeof(policy));
    memset(time_of, 0, sizeof(time_of));
    job_count = cleans = cleaned_at = halted_until = data_of = 0;
    seed = 1;
    policy_init(&policy);
    policy.settings = (struct policy_settings){.enforce = true,
                                               .holder_timeout = 1000,
                                               .warn_before = 100,
                                               .reclaim_idle = NEVER,
                                               .slice_length = SLICE,
                                               .slice_grace = GRACE};
    for (unsigned i = 0; i < gpus; i++)
        listings[i] = (struct device_listing){
            i * PARTITIONS_PER_GPU,
            {.id = {(char)('0' + i)}, .usable = true, .has_isolation = true, .cleaning = cleaning, .slicing = slicing}};
    policy_set_devices(&policy, listings, gpus);
    policy_resumed(&policy);
    settle();
    policy_isolation_seen(&policy, gpu, true, false);
}

static int stop(void **state)
{
    (void)state;
    policy_free(&policy);
    return 0;
}

static struct request shared_request(uint64_t tenant, enum lease_kind kind)
{
    return (struct request){.kind = kind,
                            .tenant = {.id = tenant, .name = {(char)('a' + tenant - ALICE)}},
                            .owner = tenant,
                            .count = 1,
                            .shared = true,
                            .give_up_at = NEVER,
                            .duration = NEVER,
                            .allowed_gpus = UINT64_MAX,
                            .max_devices = UINT_MAX,
                            .max_duration = NEVER,
                            .weight = 1};
}

static struct job *submit(struct request request)
{
    struct job *job = &jobs[job_count++];

    *job = (struct job){.lease = {.id = job_count, .request = request}};
    assert_true(policy_request(&policy, &job->lease, &refusal));
    settle();
    return job;
}

static void set_busy(struct job *job, bool busy)
{
    job->busy = busy;
    policy_timeslice_reported(&policy, &job->lease, false, busy);
    settle();
}

static struct job *work(uint64_t tenant, unsigned weight)
{
    struct request request = shared_request(tenant, LEASE_BROKERED);

    request.weight = weight;
    struct job *job = submit(request);
    assert_int_equal(job->lease.state, LEASE_ACTIVE);
    set_busy(job, true);
    return job;
}

static void end(struct job *job)
{
    policy_end(&policy, &job->lease, END_EXITED, "");
    settle();
}

static const char *refused(struct request request)
{
    request.impatient = true;
    const struct policy_lease *lease = &submit(request)->lease;
    assert_int_equal(lease->state, LEASE_GONE);
    return lease->ending.text;
}

static void tick(void)
{
    bool counted = false;

    policy.now += TICK;
    for (struct job *job = jobs; job < jobs + job_count; job++) {
        if (job->running) {
            assert_true(!cleaned_at && (!data_of || data_of == job->lease.request.tenant.id));
            data_of = job->lease.request.tenant.id;
        }
        if (job->running && job->busy && !counted && policy.now > halted_until) {
            time_of[job->lease.request.tenant.id] += TICK;
            counted = true;
        }
    }
    for (struct job *job = jobs; job < jobs + job_count; job++)
        if (job->lease.state == LEASE_ACTIVE && !job->deaf && job->obeys_at && job->obeys_at <= policy.now) {
            job->obeys_at = 0;
            job->running = job->lease.timeslice.may_run;
            policy_timeslice_reported(&policy, &job->lease, true, job->busy);
            settle();
        }
    if (cleaned_at && cleaned_at <= policy.now) {
        cleaned_at = data_of = 0;
        halted_until = policy.now + HALT;
        cleans++;
        policy_slice_cleaned(&policy, gpu);
    }
    if (device_deadline(gpu) <= policy.now)
        policy_device_timer(&policy, gpu);
    settle();
}

static void pass(uint64_t length)
{
    for (uint64_t until = policy.now + length; policy.now < until;)
        tick();
}

/* The largest error of any tenant's time, as a part of what its weight is due. */
static double worst_error(const unsigned *weights, unsigned tenants)
{
    double all_time = 0;
    double all_weight = 0;
    double worst = 0;

    for (unsigned i = 0; i < tenants; i++) {
        all_time += (double)time_of[ALICE + i];
        all_weight += weights[i];
    }
    assert_true(all_time > 0.8 * (double)policy.now);
    for (unsigned i = 0; i < tenants; i++) {
        double ratio = (double)time_of[ALICE + i] / (all_time * weights[i] / all_weight);
        double error = ratio > 1 ? ratio - 1 : 1 - ratio;
        worst = error > worst ? error : worst;
    }
    return worst;
}

static void a_user_s_own_jobs_share_any_gpu_and_it_is_handed_over_after_the_last(void **state)
{
    (void)state;
    start(1, CLEANING_SCRUB, SLICING_OFF);
    struct request limited = shared_request(ALICE, LEASE_JOB);
    limited.max_devices = 1;
    struct job *first = submit(limited);
    struct job *second = submit(limited);
    struct job *other = submit(shared_request(BOB, LEASE_JOB));
    assert_int_equal(second->lease.state, LEASE_ACTIVE);
    end(first);
    assert_int_equal(other->lease.state, LEASE_WAITING);
    assert_ptr_equal(gpu->lease, &second->lease);
    end(second);
    assert_int_equal(other->lease.state, LEASE_ACTIVE);
}

static void different_users_share_only_when_brokered_and_kept_apart(void **state)
{
    (void)state;
    start(1, CLEANING_FIRMWARE, SLICING_OFF);
    struct job *native = submit(shared_request(ALICE, LEASE_JOB));
    struct job *brokered = submit(shared_request(ALICE, LEASE_BROKERED));
    end(native); /* its processes may have kept the GPU */
    assert_non_null(strstr(refused(shared_request(BOB, LEASE_BROKERED)), "only through brokered"));
    end(brokered);
    submit(shared_request(ALICE, LEASE_BROKERED));
    assert_non_null(strstr(refused(shared_request(BOB, LEASE_JOB)), "only through brokered"));
    policy_set_isolation(&policy, gpu, ISOLATION_OFF);
    settle();
    assert_non_null(strstr(refused(shared_request(BOB, LEASE_BROKERED)), "isolation is off"));
    policy_set_isolation(&policy, gpu, ISOLATION_AUTO);
    assert_int_equal(submit(shared_request(BOB, LEASE_BROKERED))->lease.state, LEASE_ACTIVE);
    assert_non_null(strstr(refused(shared_request(ALICE, LEASE_JOB)), "only through brokered"));
    stop(NULL);

    start(1, CLEANING_SCRUB, SLICING_OFF);
    submit(shared_request(ALICE, LEASE_BROKERED));
    assert_non_null(strstr(refused(shared_request(BOB, LEASE_BROKERED)), "TimeSlicing="));
}

static void users_who_can_no_longer_be_kept_apart_lose_their_leases(void **state)
{
    (void)state;
    for (int loss = 0; loss < 5; loss++) {
        start(1, CLEANING_FIRMWARE, SLICING_OFF);
        submit(shared_request(ALICE, LEASE_BROKERED));
        submit(shared_request(BOB, LEASE_BROKERED));
        listings[0].facts.clean = CLEAN_OFF;
        if (loss == 0)
            policy_isolation_seen(&policy, gpu, false, false);
        else if (loss == 1)
            policy_set_cleaning(&policy, gpu, CLEANING_SCRUB, "a canary survived");
        else if (loss == 2)
            policy_isolation_seen(&policy, gpu, true, true);
        else if (loss == 3)
            gpu->canary_failed = true, policy_set_cleaning(&policy, gpu, CLEANING_FIRMWARE, "");
        else
            policy_set_devices(&policy, listings, 1);
        settle();
        assert_true(jobs[0].lease.cause == END_GPU_LOST && jobs[1].lease.cause == END_GPU_LOST);
        assert_non_null(strstr(jobs[0].lease.ending.text, "keep its users apart"));
    }
}

static void no_stranger_joins_a_gpu_that_has_been_without_a_fence(void **state)
{
    (void)state;
    start(1, CLEANING_FIRMWARE, SLICING_SOLID);
    submit(shared_request(ALICE, LEASE_BROKERED));
    for (int open = 1; open >= 0; open--) {
        listings[0].facts.mode = open ? MODE_OPEN : MODE_MANAGED;
        policy_set_devices(&policy, listings, 1);
        assert_non_null(
            strstr(refused(shared_request(BOB, LEASE_BROKERED)), open ? "not fenced" : "only through brokered"));
    }
}

static void own_gpus_come_first_then_free_ones_then_the_least_crowded(void **state)
{
    (void)state;
    start(2, CLEANING_FIRMWARE, SLICING_OFF);
    submit(shared_request(ALICE, LEASE_BROKERED));
    assert_true(device_set_has(&submit(shared_request(ALICE, LEASE_BROKERED))->lease.devices, 0));
    assert_true(device_set_has(&submit(shared_request(BOB, LEASE_BROKERED))->lease.devices, PARTITIONS_PER_GPU));
    assert_true(device_set_has(&submit(shared_request(CAROL, LEASE_BROKERED))->lease.devices, PARTITIONS_PER_GPU));
}

static void sharers_do_not_starve_one_who_waits_but_a_pod_stays_whole(void **state)
{
    (void)state;
    start(1, CLEANING_FIRMWARE, SLICING_OFF);
    struct request alone = shared_request(BOB, LEASE_JOB);
    alone.shared = false;
    struct job *first = submit(shared_request(ALICE, LEASE_CONTAINER));
    struct job *waiter = submit(alone);
    struct job *late = submit(shared_request(ALICE, LEASE_JOB));
    struct request of_the_pod = shared_request(ALICE, LEASE_CONTAINER);
    of_the_pod.impatient = true;
    struct job *second = submit(of_the_pod);
    of_the_pod.max_duration = HOUR; /* each new container would start it afresh */
    refused(of_the_pod);
    assert_true(late->lease.state == LEASE_WAITING && second->lease.state == LEASE_ACTIVE);
    end(first);
    end(second);
    assert_int_equal(waiter->lease.state, LEASE_ACTIVE);
}

static void weights_are_honoured_within_five_percent_for_twelve_tenants(void **state)
{
    static const unsigned weights[SHARING_TENANTS_MAX] = {1, 1, 1, 2, 2, 3, 4, 5, 8, 10, 16, 20};

    (void)state;
    for (enum slicing_rule rule = SLICING_SOLID; rule <= SLICING_LIQUID; rule++) {
        start(1, CLEANING_FIRMWARE, rule);
        for (unsigned i = 0; i < SHARING_TENANTS_MAX; i++)
            work(ALICE + i, weights[i]);
        work(ALICE, weights[0]);           /* a second lease buys no time */
        jobs[1].stop_takes = 2ULL * SLICE; /* nor does being slow to stop */
        assert_non_null(strstr(refused(shared_request(ALICE + SHARING_TENANTS_MAX, LEASE_BROKERED)), "as many users"));
        pass(8ULL * HOUR);
        double error = worst_error(weights, SHARING_TENANTS_MAX);
        printf("# %s: the worst tenant is %.2f%% off its weight\n", rule == SLICING_SOLID ? "solid" : "liquid",
               100 * error);
        assert_true(error < 0.05);
        stop(NULL);
    }
}

static void one_user_s_many_tenants_divide_one_part_of_the_time(void **state)
{
    (void)state;
    start(1, CLEANING_SCRUB, SLICING_SOLID);
    work(ALICE, 1);
    for (uint64_t tenant = BOB; tenant < BOB + 3; tenant++) {
        struct request request = shared_request(tenant, LEASE_BROKERED);
        request.owner = request.tenant.owner = BOB;
        set_busy(submit(request), true);
    }
    pass(HOUR);
    assert_in_range(time_of[ALICE], HOUR * 44 / 100, HOUR * 51 / 100);
    for (uint64_t tenant = BOB; tenant < BOB + 3; tenant++)
        assert_in_range(time_of[tenant], HOUR * 14 / 100, HOUR * 17 / 100);
}

static void solid_keeps_an_idle_tenant_s_time_and_liquid_passes_it_on(void **state)
{
    (void)state;
    start(1, CLEANING_FIRMWARE, SLICING_SOLID);
    work(ALICE, 1);
    set_busy(work(BOB, 1), false);
    pass(HOUR);
    assert_in_range(time_of[ALICE], HOUR * 44 / 100, HOUR / 2);
    stop(NULL);

    start(1, CLEANING_FIRMWARE, SLICING_LIQUID);
    work(ALICE, 1);
    struct job *bob = work(BOB, 1);
    set_busy(bob, false);
    pass(HOUR);
    assert_in_range(time_of[ALICE], HOUR - SLICE, HOUR);
    assert_true(cleans == 0 && device_deadline(gpu) == NEVER);

    /* Idle time was not saved up. */
    set_busy(bob, true);
    pass(10ULL * MINUTE);
    assert_in_range(time_of[BOB], 4 * MINUTE, 5 * MINUTE);
}

static void overrunning_a_slice_and_leasing_anew_gains_nothing(void **state)
{
    (void)state;
    start(1, CLEANING_FIRMWARE, SLICING_SOLID);
    work(ALICE, 4);
    while (policy.now < HOUR) {
        job_count = 1;
        struct job *bob = work(BOB, 1);
        while (!bob->running)
            tick();
        bob->deaf = true;
        pass(GRACE);
        end(bob);
    }
    assert_true(time_of[BOB] > 0 && time_of[BOB] * 4 < time_of[ALICE] * 105 / 100);
}

static void a_tenant_that_will_not_stop_loses_its_lease_and_the_next_runs(void **state)
{
    (void)state;
    start(1, CLEANING_FIRMWARE, SLICING_SOLID);
    struct job *alice = work(ALICE, 1);
    pass(SLICE);
    alice->deaf = true;
    struct job *bob = work(BOB, 1);
    pass(GRACE);
    assert_true(alice->lease.state == LEASE_ACTIVE && !bob->running);
    pass(3ULL * SLICE);
    assert_true(alice->lease.cause == END_REVOKED && bob->running && cleans == 1);
}

#define CASE(name) cmocka_unit_test_teardown(name, stop)

static void one_user_s_workers_leave_room_for_another_s(void **state)
{
    (void)state;
    start(1, CLEANING_FIRMWARE, SLICING_OFF);
    for (int i = 0; i < SHARING_WORKERS_MAX; i++)
        assert_int_equal(submit(shared_request(ALICE, LEASE_BROKERED))->lease.state, LEASE_ACTIVE);
    assert_int_equal(submit(shared_request(ALICE, LEASE_BROKERED))->lease.state, LEASE_WAITING);
    assert_int_equal(submit(shared_request(BOB, LEASE_BROKERED))->lease.state, LEASE_ACTIVE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(a_user_s_own_jobs_share_any_gpu_and_it_is_handed_over_after_the_last),
        CASE(one_user_s_workers_leave_room_for_another_s),
        CASE(different_users_share_only_when_brokered_and_kept_apart),
        CASE(users_who_can_no_longer_be_kept_apart_lose_their_leases),
        CASE(no_stranger_joins_a_gpu_that_has_been_without_a_fence),
        CASE(own_gpus_come_first_then_free_ones_then_the_least_crowded),
        CASE(sharers_do_not_starve_one_who_waits_but_a_pod_stays_whole),
        CASE(weights_are_honoured_within_five_percent_for_twelve_tenants),
        CASE(one_user_s_many_tenants_divide_one_part_of_the_time),
        CASE(solid_keeps_an_idle_tenant_s_time_and_liquid_passes_it_on),
        CASE(overrunning_a_slice_and_leasing_anew_gains_nothing),
        CASE(a_tenant_that_will_not_stop_loses_its_lease_and_the_next_runs),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
