/* The waitlists, on a policy whose actions all succeed at once. */
#include "daemon/policy/policy.h"

#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum {
    ALICE = 1,
    BOB,
    CAROL,
    LEASES = 256
};

static struct policy policy;
static struct policy_lease leases[LEASES];
static size_t lease_count;
static struct refusal refusal;
static bool scans_hang;

static void settle(void)
{
    for (struct action action; policy_next_action(&policy, &action);) {
        if (action.kind == DEVICE_SCAN && !scans_hang)
            policy_scanned(&policy, action.device, HOLDERS_NONE, "");
        else if (action.kind == DEVICE_CLEAN)
            policy_cleaned(&policy, action.device, true);
        else if (action.kind == LEASE_ADMIT)
            policy_admitted(&policy, action.lease, NULL);
        else if (action.kind == LEASE_OPEN)
            policy_opened(&policy, action.lease, NULL);
        else if (action.kind == LEASE_EVICT)
            policy_evicted(&policy, action.lease, NULL);
    }
}

/* A GPU for each digit of `hives`, with the NUMA node and the memory, in GiB, that the other two give. */
static void list_gpus(const char *hives, const char *numa_nodes, const char *sizes)
{
    static struct device_listing listings[8];
    size_t count = strlen(hives);

    memset(&policy, 0, sizeof(policy));
    policy_init(&policy);
    policy.settings =
        (struct policy_settings){.enforce = true, .holder_timeout = 1000, .warn_before = 100, .reclaim_idle = NEVER};
    for (unsigned i = 0; i < count; i++) {
        struct device_facts facts = {.id = {(char)('0' + i)},
                                     .usable = true,
                                     .cleaning = CLEANING_FIRMWARE,
                                     .xgmi_hive = hives[i] - '0',
                                     .numa_node = numa_nodes[i] - '0',
                                     .vram_bytes = (uint64_t)(sizes[i] - '0') << 30};
        listings[i] = (struct device_listing){i * PARTITIONS_PER_GPU, facts};
    }
    policy_set_devices(&policy, listings, count);
}

static void start(const char *hives, const char *numa_nodes, const char *sizes)
{
    lease_count = 0;
    list_gpus(hives, numa_nodes, sizes);
    policy_resumed(&policy);
    settle();
}

static int stop(void **state)
{
    (void)state;
    policy_free(&policy);
    return 0;
}

static struct request wish(uint64_t tenant, unsigned count)
{
    return (struct request){.tenant = {.id = tenant, .name = {(char)('a' + tenant - ALICE)}},
                            .owner = tenant,
                            .count = count,
                            .give_up_at = NEVER,
                            .duration = NEVER,
                            .allowed_gpus = UINT64_MAX,
                            .max_devices = UINT_MAX,
                            .max_duration = NEVER};
}

/* NULL when the request is refused at once. */
static struct policy_lease *submit(struct request request)
{
    struct policy_lease *lease = &leases[lease_count++];

    *lease = (struct policy_lease){.id = lease_count, .request = request};
    bool accepted = policy_request(&policy, lease, &refusal);
    settle();
    return accepted ? lease : NULL;
}

static struct policy_lease *ask(uint64_t tenant, unsigned count)
{
    return submit(wish(tenant, count));
}

static struct policy_lease *ask_for(uint64_t tenant, unsigned gpu)
{
    struct request request = wish(tenant, 1);

    device_set_add(&request.named, gpu * PARTITIONS_PER_GPU);
    return submit(request);
}

static void end(struct policy_lease *lease)
{
    policy_end(&policy, lease, END_EXITED, "done");
    settle();
}

static const char *has(const struct policy_lease *lease)
{
    static char text[64];

    if (!lease || lease->state != LEASE_ACTIVE)
        return lease && lease->state == LEASE_WAITING ? "waiting" : "nothing";
    devices_describe(&policy, &lease->devices, text, sizeof(text));
    return text;
}

static void ignore_move(struct policy_lease *lease, void *context)
{
    (void)lease;
    (void)context;
}

static void prefers_xgmi_and_then_one_numa_node(void **state)
{
    (void)state;
    start("012100", "000110", "888888");
    assert_string_equal(has(ask(ALICE, 2)), "GPUs 1, 3");
    assert_string_equal(has(ask(BOB, 3)), "GPUs 0, 2, 5");
}

static void counts_only_devices_of_one_size(void **state)
{
    struct request large = wish(BOB, 1);

    (void)state;
    start("000", "000", "288");
    assert_null(ask(ALICE, 3));
    assert_non_null(strstr(refusal.text, "different sizes"));
    large.min_vram_bytes = UINT64_C(9) << 30;
    assert_null(submit(large));
    large.min_vram_bytes = UINT64_C(4) << 30;
    assert_string_equal(has(submit(large)), "GPU 1");
    assert_string_equal(has(ask(ALICE, 2)), "waiting");
}

static void grants_all_or_nothing_and_never_starves_a_large_request(void **state)
{
    (void)state;
    start("000", "000", "888");
    struct policy_lease *first = ask(ALICE, 1);
    struct policy_lease *second = ask(ALICE, 1);
    struct policy_lease *large = ask(BOB, 3);
    struct policy_lease *small = ask(CAROL, 1);
    end(first);
    assert_string_equal(has(large), "waiting");
    assert_string_equal(has(small), "waiting");
    assert_int_equal(device_state(&policy.devices[0]), STATE_READY);
    end(second);
    assert_string_equal(has(large), "GPUs 0, 1, 2");
    end(large);
    assert_string_equal(has(small), "GPU 0");
}

static void waiting_for_one_gpu_keeps_nobody_from_another(void **state)
{
    (void)state;
    start("00", "00", "88");
    ask_for(ALICE, 0);
    assert_string_equal(has(ask_for(BOB, 0)), "waiting");
    assert_string_equal(has(ask(CAROL, 1)), "GPU 1");
}

static void the_newest_request_overtakes_no_older_one_that_names_its_gpu(void **state)
{
    (void)state;
    start("00", "00", "88");
    struct policy_lease *first = ask_for(ALICE, 0);
    struct request both = wish(BOB, 2);
    both.named = policy.listed;
    struct policy_lease *bobs = submit(both);
    struct policy_lease *named = ask_for(BOB + WAITLIST_BUCKETS, 1);
    struct policy_lease *unnamed = ask(CAROL, 1);

    assert_string_equal(has(named), "waiting");
    assert_string_equal(has(unnamed), "waiting");
    end(bobs);
    assert_string_equal(has(named), "GPU 1");
    end(first);
    assert_string_equal(has(unnamed), "GPU 0");
    assert_memory_equal(&policy.demand, &(struct demand){0}, sizeof(policy.demand));
}

static void a_hundred_requests_take_turns_with_the_others(void **state)
{
    (void)state;
    start("0", "0", "8");
    for (int i = 0; i <= 100; i++)
        ask(ALICE, 1);
    struct policy_lease *bobs[] = {ask(BOB, 1), ask(BOB, 1)};
    struct policy_lease *order[] = {&leases[0], &leases[1], bobs[0],    ask(CAROL, 1),
                                    &leases[2], bobs[1],    &leases[3], &leases[4]};
    policy_number_waitlists(&policy, ignore_move, NULL);
    for (unsigned position = 1; position < 8; position++)
        assert_int_equal(order[position]->position, position);
    for (unsigned position = 1; position < 8; position++) {
        end(order[position - 1]);
        assert_string_equal(has(order[position]), "GPU 0");
    }
}

static void a_tenant_at_their_limit_waits_and_keeps_nothing_from_others(void **state)
{
    struct request limited = wish(ALICE, 2);

    (void)state;
    start("00", "00", "88");
    limited.max_devices = 1;
    assert_null(submit(limited));
    assert_int_equal(refusal.kind, REFUSED_DENIED);
    limited.count = 1;
    struct policy_lease *first = submit(limited);
    struct policy_lease *second = submit(limited);
    assert_string_equal(has(second), "waiting");
    assert_string_equal(has(ask(BOB, 1)), "GPU 1");
    end(first);
    assert_string_equal(has(second), "GPU 0");
}

static void a_drain_refuses_newcomers_and_stalls_those_waiting(void **state)
{
    (void)state;
    start("00", "00", "88");
    struct policy_lease *running = ask_for(ALICE, 0);
    struct policy_lease *both = ask(BOB, 2);
    policy_drain(&policy, &policy.devices[0], true, "new fan");
    end(running);
    assert_null(ask(CAROL, 2));
    assert_non_null(strstr(refusal.text, "new fan"));
    struct policy_lease *small = ask(CAROL, 1);
    assert_string_equal(has(small), "GPU 1");
    policy_drain(&policy, &policy.devices[0], false, "");
    end(small);
    assert_string_equal(has(both), "GPUs 0, 1");
}

static void a_request_that_would_wait_for_its_own_reservation_is_refused(void **state)
{
    struct request reservation = wish(ALICE, 1);

    (void)state;
    start("00", "00", "88");
    reservation.kind = LEASE_RESERVATION;
    struct policy_lease *outer = submit(reservation);
    assert_null(ask(ALICE, 2));
    struct policy_lease *inner = ask(ALICE, 1);
    assert_string_equal(has(inner), "GPU 0");
    assert_string_equal(has(ask_for(ALICE, 1)), "GPU 1");
    end(outer);
    assert_string_equal(has(inner), "nothing");
}

static void a_waiting_job_enters_the_reservation_that_its_user_gets(void **state)
{
    struct request reservation = wish(ALICE, 1);

    (void)state;
    start("0", "0", "8");
    reservation.kind = LEASE_RESERVATION;
    struct policy_lease *running = ask(BOB, 1);
    submit(reservation);
    struct policy_lease *job = ask(ALICE, 1);
    end(running);
    assert_string_equal(has(job), "GPU 0");
}

static void a_tenant_gets_no_gpu_until_the_last_is_seen_to_be_let_go(void **state)
{
    (void)state;
    start("00", "00", "88");
    scans_hang = true;
    end(ask(ALICE, 1));
    struct policy_lease *next = ask_for(ALICE, 1);
    assert_string_equal(has(next), "waiting");
    scans_hang = false;
    policy_scanned(&policy, &policy.devices[0], HOLDERS_NONE, "");
    settle();
    assert_string_equal(has(next), "GPU 1");
}

static void a_scrub_counts_until_a_canary_survives_it(void **state)
{
    (void)state;
    start("0", "0", "1");
    struct policy_device *device = &policy.devices[0];
    policy_set_cleaning(&policy, device, CLEANING_SCRUB, "old firmware");
    end(ask(ALICE, 1));
    struct policy_lease *lease = ask(BOB, 1);
    assert_int_equal(lease->state, LEASE_ACTIVE);
    end(lease);
    assert_int_equal(device->dirty_state, DIRTY_NONE);

    policy_set_cleaning(&policy, device, CLEANING_NONE, "a canary survived");
    assert_null(ask(CAROL, 1));
    assert_non_null(strstr(refusal.text, "b's data and cannot be cleaned: a canary survived"));
    assert_int_equal(ask(BOB, 1)->state, LEASE_ACTIVE);
}

static void lock_kfd(bool locked)
{
    struct device_listing listings[2];

    for (unsigned i = 0; i < 2; i++) {
        listings[i] = (struct device_listing){policy.order[i], policy.devices[policy.order[i]].facts};
        listings[i].facts.kfd_locked = locked;
    }
    policy_set_devices(&policy, listings, 2);
    settle();
}

static void a_locked_kfd_ends_no_lease_and_puts_off_cleans_and_grants(void **state)
{
    const struct policy_device *first = &policy.devices[0];

    (void)state;
    start("00", "00", "11");
    struct policy_lease *alice = ask_for(ALICE, 0);
    struct policy_lease *bob = ask_for(BOB, 0);
    lock_kfd(true);
    assert_string_equal(has(alice), "GPU 0");
    assert_int_equal(device_state(&policy.devices[PARTITIONS_PER_GPU]), STATE_OFFLINE);
    assert_null(ask(CAROL, 1));
    assert_non_null(strstr(refusal.text, "modprobe"));
    end(alice);
    assert_int_equal(device_state(first), STATE_OFFLINE);
    assert_int_equal(first->dirty_state, DIRTY_TENANT);
    assert_true(bob->stalled);

    scans_hang = true;
    lock_kfd(false);
    scans_hang = false;
    assert_string_equal(has(bob), "waiting");
    policy_scanned(&policy, &policy.devices[0], HOLDERS_NONE, "");
    settle();
    assert_string_equal(has(bob), "GPU 0");
}

static void auto_isolates_an_open_gpu_only_if_it_cleans_and_is_no_desktop_s(void **state)
{
    struct policy_device device = {
        .facts = {.usable = true, .has_isolation = true, .mode = MODE_OPEN, .cleaning = CLEANING_FIRMWARE}};

    (void)state;
    start("0", "0", "1");
    assert_int_equal(device_isolation_target(&policy, &device), TARGET_ON);
    device.facts.integrated = true;
    assert_int_equal(device_isolation_target(&policy, &device), TARGET_UNCHANGED);
    device.facts.integrated = false;
    device.facts.cleaning = CLEANING_SCRUB;
    assert_int_equal(device_isolation_target(&policy, &device), TARGET_UNCHANGED);
    device.facts.isolation = ISOLATION_ON;
    assert_int_equal(device_isolation_target(&policy, &device), TARGET_ON);
}

static void split_into(unsigned count, bool vram_uncleared)
{
    struct device_listing listings[PARTITIONS_PER_GPU];

    start("0", "0", "8");
    for (unsigned i = 0; i < count; i++) {
        listings[i] = (struct device_listing){i, policy.devices[0].facts};
        listings[i].facts.id[0] = (char)('0' + i);
        listings[i].facts.partitioned = true;
        listings[i].facts.vram_uncleared = vram_uncleared;
    }
    policy_set_devices(&policy, listings, count);
    for (unsigned i = 0; i < count; i++)
        policy_vram_is(&policy, &policy.devices[i], DIRTY_NONE);
    settle();
}

static void vram_that_one_partition_s_tenant_left_needs_a_wipe_on_all_for_anybody_else(void **state)
{
    (void)state;
    split_into(2, false);
    struct policy_lease *first = ask(ALICE, 1);
    assert_true(vram_holds_anothers_data(&policy, 1, BOB));
    end(first);
    assert_true(vram_holds_anothers_data(&policy, 1, BOB));
    assert_false(vram_holds_anothers_data(&policy, 1, ALICE));
    end(ask(BOB, 1)); /* as after an incomplete wipe */
    assert_true(vram_holds_anothers_data(&policy, 0, BOB));
}

static void users_share_a_gpu_s_partitions_only_if_the_kernel_clears_new_vram(void **state)
{
    (void)state;
    split_into(3, true);
    struct policy_lease *first = ask(ALICE, 1), *second = ask(ALICE, 1), *stranger = ask(BOB, 1);
    assert_string_equal(has(second), "GPU 1");
    assert_string_equal(has(stranger), "waiting");
    end(first);
    struct policy_lease *third = ask(ALICE, 1);
    assert_string_equal(has(third), "waiting");
    end(second);
    assert_string_equal(has(stranger), "GPU 0");
    assert_string_equal(has(third), "waiting");
    for (unsigned i = 0; i < 3; i++)
        policy_set_proofs(&policy, &policy.devices[i], false, false);
    settle();
    assert_string_equal(has(third), "GPU 1");
}

static struct policy_lease *ask_brokered(uint64_t tenant)
{
    struct request request = wish(tenant, 1);

    request.kind = LEASE_BROKERED;
    return submit(request);
}

static void split_with_faulty_handles(unsigned count)
{
    split_into(count, false);
    for (unsigned i = 0; i < count; i++)
        policy_set_handles(&policy, &policy.devices[i], true);
}

static void with_faulty_handles_a_native_lease_has_no_other_user_beside_it(void **state)
{
    (void)state;
    split_with_faulty_handles(4);
    struct policy_lease *first = ask(ALICE, 1), *second = ask(ALICE, 1), *brokered = ask_brokered(BOB);
    assert_string_equal(has(second), "GPU 1");
    assert_string_equal(has(brokered), "waiting");
    end(first);
    end(second);
    assert_string_equal(has(brokered), "GPU 0");
    assert_string_equal(has(ask_brokered(CAROL)), "GPU 1");
    struct policy_lease *native = ask(BOB, 1);
    assert_string_equal(has(native), "waiting");
    for (unsigned i = 0; i < 4; i++)
        policy_set_handles(&policy, &policy.devices[i], false);
    settle();
    assert_string_equal(has(native), "GPU 2");
}

static void a_scheduler_is_told_of_a_partition_that_its_neighbour_bars(void **state)
{
    (void)state;
    split_with_faulty_handles(2);
    assert_false(device_has_obstacle(&policy, 1, &refusal));
    struct policy_lease *neighbour = ask(ALICE, 1);
    assert_false(device_has_obstacle(&policy, 0, &refusal));
    assert_true(device_has_obstacle(&policy, 1, &refusal));
    assert_non_null(strstr(refusal.text, HANDLES_UNSAFE_REASON));

    policy_set_handles(&policy, &policy.devices[1], false);
    assert_false(device_has_obstacle(&policy, 1, &refusal));
    policy_set_proofs(&policy, &policy.devices[1], true, false);
    assert_true(device_has_obstacle(&policy, 1, &refusal));
    assert_non_null(strstr(refusal.text, VRAM_UNCLEARED_REASON));

    scans_hang = true;
    end(neighbour);
    scans_hang = false;
    assert_int_equal(device_state(&policy.devices[0]), STATE_DRAINING);
    assert_false(device_has_obstacle(&policy, 0, &refusal) || device_has_obstacle(&policy, 1, &refusal));
}

static void a_request_that_will_not_wait_still_waits_out_a_neighbour_s_hand_over(void **state)
{
    struct request request = wish(BOB, 1);

    (void)state;
    split_with_faulty_handles(2);
    request.impatient = true;
    device_set_add(&request.named, 1);
    struct policy_lease *first = ask(ALICE, 1);
    const struct policy_lease *refused = submit(request);
    assert_true(refused && strstr(refused->ending.text, "has another user beside it"));
    scans_hang = true;
    end(first);
    struct policy_lease *next = submit(request);
    assert_string_equal(has(next), "waiting");
    scans_hang = false;
    policy_scanned(&policy, &policy.devices[0], HOLDERS_NONE, "");
    settle();
    assert_string_equal(has(next), "GPU 1");
}

/* Alice has booked the only GPU from 1000 until 2000, and comes for it at 1000. Bob's job is on it. */
static struct policy_lease *cut_short(struct policy_lease **booking, struct policy_lease **waiter)
{
    struct request booked = wish(ALICE, 1);

    start("0", "0", "8");
    policy.settings.max_bookings = 1;
    policy.settings.book_ahead = policy.settings.booking_lapse = NEVER;
    booked.kind = LEASE_RESERVATION;
    booked.booked = true;
    booked.starts_at = booked.duration = 1000;
    booked.ends_at = 2000;
    *booking = submit(booked);
    struct policy_lease *job = ask(BOB, 1);
    policy_set_time(&policy, 1000);
    *waiter = ask(ALICE, 1);
    assert_int_equal(job->expires_at, 1100);
    return job;
}

/* The daemon takes up the bookings last. `booking` is NULL if it is gone. */
static void restart(struct policy_lease *job, struct policy_lease *waiter, struct policy_lease *booking)
{
    policy_free(&policy);
    list_gpus("0", "0", "8");
    policy_set_time(&policy, 1050);
    waiter->waitlist = NULL;
    assert_true(policy_restore_lease(&policy, job) && policy_restore_lease(&policy, waiter));
    policy_resumed(&policy);
    assert_true(!booking || policy_restore_lease(&policy, booking));
    settle();
}

static void a_lease_stays_cut_short_over_a_restart_only_if_its_booking_is_still_due(void **state)
{
    struct policy_lease *booking;
    struct policy_lease *waiter;
    struct policy_lease *job = cut_short(&booking, &waiter);

    restart(job, waiter, booking);
    assert_int_equal(job->expires_at, 1100);
    booking->request.starts_at = 1500;
    restart(job, waiter, booking);
    assert_int_equal(job->expires_at, NEVER);
    assert_int_equal(job->booking.cut_by, booking->id);

    stop(state);
    job = cut_short(&booking, &waiter);
    restart(job, waiter, NULL);
    assert_int_equal(job->expires_at, NEVER);
    assert_int_equal(job->booking.cut_by, 0);
}

static void a_lease_gets_its_time_back_if_a_new_date_ends_the_booking_first(void **state)
{
    struct policy_lease *booking;
    struct policy_lease *waiter;
    struct policy_lease *job = cut_short(&booking, &waiter);

    (void)state;
    policy_booking_moved(&policy, booking, &job->devices, 50, 1050);
    settle();
    assert_int_equal(job->expires_at, NEVER);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(auto_isolates_an_open_gpu_only_if_it_cleans_and_is_no_desktop_s, stop),
        cmocka_unit_test_teardown(a_locked_kfd_ends_no_lease_and_puts_off_cleans_and_grants, stop),
        cmocka_unit_test_teardown(prefers_xgmi_and_then_one_numa_node, stop),
        cmocka_unit_test_teardown(a_scrub_counts_until_a_canary_survives_it, stop),
        cmocka_unit_test_teardown(vram_that_one_partition_s_tenant_left_needs_a_wipe_on_all_for_anybody_else, stop),
        cmocka_unit_test_teardown(users_share_a_gpu_s_partitions_only_if_the_kernel_clears_new_vram, stop),
        cmocka_unit_test_teardown(with_faulty_handles_a_native_lease_has_no_other_user_beside_it, stop),
        cmocka_unit_test_teardown(a_scheduler_is_told_of_a_partition_that_its_neighbour_bars, stop),
        cmocka_unit_test_teardown(a_request_that_will_not_wait_still_waits_out_a_neighbour_s_hand_over, stop),
        cmocka_unit_test_teardown(counts_only_devices_of_one_size, stop),
        cmocka_unit_test_teardown(grants_all_or_nothing_and_never_starves_a_large_request, stop),
        cmocka_unit_test_teardown(waiting_for_one_gpu_keeps_nobody_from_another, stop),
        cmocka_unit_test_teardown(the_newest_request_overtakes_no_older_one_that_names_its_gpu, stop),
        cmocka_unit_test_teardown(a_hundred_requests_take_turns_with_the_others, stop),
        cmocka_unit_test_teardown(a_tenant_at_their_limit_waits_and_keeps_nothing_from_others, stop),
        cmocka_unit_test_teardown(a_drain_refuses_newcomers_and_stalls_those_waiting, stop),
        cmocka_unit_test_teardown(a_request_that_would_wait_for_its_own_reservation_is_refused, stop),
        cmocka_unit_test_teardown(a_waiting_job_enters_the_reservation_that_its_user_gets, stop),
        cmocka_unit_test_teardown(a_tenant_gets_no_gpu_until_the_last_is_seen_to_be_let_go, stop),
        cmocka_unit_test_teardown(a_lease_stays_cut_short_over_a_restart_only_if_its_booking_is_still_due, stop),
        cmocka_unit_test_teardown(a_lease_gets_its_time_back_if_a_new_date_ends_the_booking_first, stop),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
