/* policy-model SEED EVENTS [STEP]: drives the policy through random events, and checks the promises after each. With
 * STEP, the simulated daemon leaves that step out. */
#include "world.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    EVENTS_PER_BOOT = 2000,
    ROUNDS_TO_REST = 1000
};

static struct policy *const policy = &world.policy;

static struct policy_lease *any_lease(void)
{
    struct job *job = &world.jobs[below(LEASES_MAX)];

    return job->in_use ? &job->lease : NULL;
}

static struct policy_device *any_device(void)
{
    return &policy->devices[world.devices[below(DEVICES)].slot];
}

static void request(void)
{
    struct job *job = &world.jobs[below(LEASES_MAX)];
    struct refusal refusal;

    if (job->in_use)
        return;
    *job = (struct job){.lease = {.id = ++world.next_id}};
    struct request *asked = &job->lease.request;
    *asked = (struct request){.kind = (enum lease_kind)below(LEASE_SERVICE),
                              .tenant = {.id = 1 + below(TENANTS)},
                              .count = 1 + below(2) * below(4),
                              .give_up_at = below(2) ? NEVER : policy->now + below(500),
                              .impatient = below(8) == 0,
                              .duration = below(2) ? NEVER : 1 + below(1000),
                              .power_level = below(4) ? 0 : 1 + (int)below(4),
                              .allowed_gpus = UINT64_MAX,
                              .max_devices = below(4) ? UINT_MAX : 3,
                              .max_duration = NEVER};
    asked->owner = asked->tenant.id;
    asked->weight = (unsigned)asked->tenant.id;
    asked->shared = below(4) == 0;
    if (below(100) < world.percent_sharing)
        asked->kind = LEASE_BROKERED, asked->count = 1, asked->shared = true;
    for (unsigned named = below(3); named > 0; named--) {
        unsigned slot = device_slot(policy, any_device());
        if (device_set_has(&policy->listed, slot))
            device_set_add(&asked->named, slot);
    }
    if (job->lease.id % 8 == 0)
        TEXT_FORMAT(asked->target, "%s", job->lease.id % 16 ? "gfx942" : "gfx1100");
    add_waiting_terms(asked);
    add_cluster_terms(asked);
    if (!request_kind(asked)->scheduled && below(6) == 0)
        book(job);
    else
        job->in_use = policy_request(policy, &job->lease, &refusal);
}

static void helper_finishes(void)
{
    if (world.operation_count)
        finish_operation(below((unsigned)world.operation_count));
}

static void tenant_dies(void)
{
    struct policy_lease *lease = any_lease();

    if (lease)
        policy_end(policy, lease, END_EXITED, "it died");
}

static void tenant_acts(void)
{
    struct policy_lease *lease = any_lease();
    struct refusal refusal;

    if (!lease || lease->state != LEASE_ACTIVE)
        return;
    if (!below(8))
        policy_power_lapsed(policy, lease);
    else if (lease->timeslice.sliced && below(2))
        policy_timeslice_reported(policy, lease, false, below(2));
    else if (below(2))
        policy_set_power(policy, lease, (int)below(3), &refusal);
    else if (lease->request.kind == LEASE_LOGIN)
        policy_logged_in(policy, lease, below(2));
    else if (policy_may_extend(lease, 100, &refusal))
        extend(lease, 100);
    FOR_EACH_DEVICE(slot, &lease->devices)
        if (lease_remembers_power(policy, lease, slot))
            world.gpus[gpu_slot_of(slot)].level = 7; /* the tenant's own profiler */
}

static void time_passes(void)
{
    policy_set_time(policy, policy->now + below(100));
    if (below(20) == 0)
        date_is_set();
    for (struct job *job = world.jobs; job < world.jobs + LEASES_MAX; job++)
        if (job->in_use && lease_deadline(policy, &job->lease) <= policy->now)
            lease_timer_fires(&job->lease);
    FOR_EACH_DEVICE(slot, &policy->listed)
        if (device_deadline(&policy->devices[slot]) <= policy->now)
            policy_device_timer(policy, &policy->devices[slot]);
}

static void let_go(struct policy_device *device)
{
    truth(device_slot(policy, device))->held_by = 0;
    if (device->step == STEP_WATCHING && device->holders != HOLDERS_NONE)
        begin_operation((struct action){DEVICE_SCAN, NULL, device});
}

static void holder_leaves(void)
{
    struct policy_device *device = any_device();

    /* The daemon, not the policy, notices root's unseen use, by the gate's count of exempt opens. */
    if (truth(device_slot(policy, device))->held_by != ANYBODY || device->holders == HOLDERS_FOREIGN)
        let_go(device);
}

/* Few are ready at any time. */
static struct policy_device *any_device_ready_if_possible(void)
{
    struct policy_device *device = any_device();

    for (unsigned tries = 0; tries < DEVICES && device_state(device) != STATE_READY; tries++)
        device = any_device();
    return device;
}

static void root_intrudes(void)
{
    struct policy_device *device = any_device_ready_if_possible();
    struct true_device *known = truth(device_slot(policy, device));

    if (device_state(device) != STATE_READY || !device_is_fenced(policy, device) || !device_has_cleaner(device))
        return;
    known->held_by = known->data_of = ANYBODY;
    known->occupant = below(1 + TENANTS);
    if (below(4))
        policy_scanned(policy, device, HOLDERS_FOREIGN, "root");
    report_occupant(device);
    if (below(4))
        reserve(device, known->occupant && below(4) ? known->occupant : 1 + below(TENANTS));
}

static void admin_acts(void)
{
    struct policy_device *device = any_device();
    unsigned what = below(8);

    if (!device_set_has(&policy->listed, device_slot(policy, device)))
        return;
    if (what < 3)
        policy_drain(policy, device, what == 0, "drained");
    else if (what == 3)
        policy_set_isolation(policy, device,
                             device->facts.has_isolation ? (enum isolation_rule)below(3) : ISOLATION_AUTO);
    else if (what == 4 && below(8))
        policy_device_reset(policy, device);
    else if (what == 4)
        policy_device_failed(policy, device, "a reset failed");
    else if (policy_may_order_clean(device, NULL))
        policy_order_clean(policy, device);
}

static void split_off(unsigned slot)
{
    const struct policy_device *first = &policy->devices[slot - slot % PARTITIONS_PER_GPU];
    struct policy_device *device = &policy->devices[slot];

    policy_device_split_off(policy, device);
    REQUIRE(device->drained == first->drained && device_isolation_rule(device) == device_isolation_rule(first),
            "what an admin said of a GPU holds for its new partitions");
}

static void plug(unsigned gpu, bool plugged)
{
    if (world.gpus[gpu].plugged == plugged)
        return;
    world.gpus[gpu] = (struct true_gpu){.plugged = plugged, .saved = world.gpus[gpu].saved};
    for (struct true_device *device = world.devices; device < world.devices + DEVICES; device++) {
        if (gpu_slot_of(device->slot) != gpu)
            continue;
        device->held_by = 0, device->data_of = ANYBODY;
        if (plugged && device->slot % PARTITIONS_PER_GPU)
            split_off(device->slot);
    }
    list_devices();
}

static void canary_finishes(void)
{
    struct policy_device *device = any_device();

    policy_set_canary_failed(policy, device, below(4) == 0);
    policy_set_cleaning(policy, device, device->facts.cleaning, "");
}

static void configuration_changes(void)
{
    struct policy_lease *lease = any_lease();

    policy_set_settings(policy, &(struct policy_settings){.enforce = true,
                                                          .holder_timeout = below(1000),
                                                          .max_bookings = below(5),
                                                          .book_ahead = 300 + below(400),
                                                          .booking_lapse = below(4) ? 1 + below(300) : NEVER,
                                                          .warn_before = below(200),
                                                          .reclaim_idle = below(4) ? 1 + below(600) : NEVER,
                                                          .slice_length = 1 + below(120),
                                                          .slice_grace = 200 + below(400),
                                                          .kill_grace = below(50),
                                                          .handover_time = 1 + below(20)});
    list_devices();
    if (lease) {
        lease->request.max_devices = 1 + below(4);
        policy_limits_changed(policy, lease);
    }
}

static void cable_moves(void)
{
    plug(below(GPUS), below(5) != 0);
}

/* The daemon may die half-way through what an event asked for. */
static void daemon_is_killed(void)
{
    bool was_active[LEASES_MAX];
    bool interrupted = below(2);
    bool gate_was_down = below(8) == 0; /* which ends the leases of tenants who share a device */

    if (interrupted) {
        (below(2) ? helper_finishes : tenant_dies)();
        settle(below(6));
    }
    for (unsigned i = 0; i < LEASES_MAX; i++)
        was_active[i] = world.jobs[i].in_use && world.jobs[i].lease.state == LEASE_ACTIVE;
    if (below(4) == 0)
        bookings_change_while_down();
    start_daemon(gate_was_down);
    world.restarts++;
    for (unsigned i = 0; i < LEASES_MAX && !interrupted; i++)
        REQUIRE(!was_active[i] || world.jobs[i].lease.state == LEASE_ACTIVE ||
                    (gate_was_down && world.jobs[i].lease.request.shared),
                "jobs outlive the daemon");
}

static const struct {
    unsigned weight;
    void (*happen)(void);
} events[] = {
    {355, helper_finishes}, {30, vm_acts},     {20, usage_is_checked}, {20, waiter_acts},    {160, request},
    {110, tenant_dies},     {70, tenant_acts}, {60, time_passes},      {70, holder_leaves},  {60, admin_acts},
    {20, root_intrudes},    {8, cable_moves},  {7, daemon_is_killed},  {6, canary_finishes}, {4, configuration_changes},
};

static void random_event(void)
{
    unsigned choice = below(1000);
    size_t i = 0;

    for (; choice >= events[i].weight; i++)
        choice -= events[i].weight;
    events[i].happen();
}

static void mend_device(struct policy_device *device)
{
    if (truth(device_slot(policy, device))->held_by == ANYBODY && device->step == STEP_IDLE)
        policy_scanned(policy, device, HOLDERS_FOREIGN, "root");
    if (device->holders != HOLDERS_NONE)
        let_go(device);
    if (device->drained)
        policy_drain(policy, device, false, "");
    if (device->step == STEP_FAILED && policy_may_order_clean(device, NULL))
        policy_order_clean(policy, device);
}

/* With the faults gone and each tenant leaving in turn, everybody is served and every GPU comes back. */
static void come_to_rest(void)
{
    world.calm = true;
    for (unsigned gpu = 0; gpu < GPUS; gpu++) {
        plug(gpu, true);
        rebind(gpu, world.gpus[gpu].whole);
        rebind(gpu, false);
    }
    for (unsigned round = 0; round < ROUNDS_TO_REST; round++) {
        for (struct job *job = world.jobs; job < world.jobs + LEASES_MAX; job++)
            if (job->in_use && job->lease.state == LEASE_ACTIVE && !waits_for_child(job))
                policy_end(policy, &job->lease, END_EXITED, "it is done");
            else if (job->in_use)
                continue_client(job);
        cancel_bookings_not_due();
        FOR_EACH_DEVICE(slot, &policy->listed)
            mend_device(&policy->devices[slot]);
        settle(UINT_MAX);
        if (world.operation_count == 0 && TAILQ_EMPTY(&policy->granted) && round > 2)
            break;
        for (; world.operation_count; check_promises()) {
            helper_finishes();
            settle(UINT_MAX);
        }
    }
    for (const struct job *job = world.jobs; job < world.jobs + LEASES_MAX; job++)
        REQUIRE(!job->in_use, "every request is served or refused");
    for (unsigned i = 0; i < DEVICES; i++) {
        REQUIRE(device_state(&policy->devices[world.devices[i].slot]) == STATE_READY, "no GPU is lost");
        REQUIRE(world.gpus[gpu_slot_of(world.devices[i].slot)].level == 0, "the previous power level comes back");
    }
}

static void boot(void)
{
    world.calm = false;
    world.has_cluster = below(4) == 0;
    world.percent_sharing = below(3) * 45;
    for (unsigned gpu = 0; gpu < GPUS; gpu++)
        world.gpus[gpu] = (struct true_gpu){.plugged = true};
    list_devices();
    for (struct true_device *device = world.devices; device < world.devices + DEVICES; device++) {
        bool unused = gpu_slot_of(device->slot) == 1 || below(2);
        *device = (struct true_device){.slot = device->slot, .data_of = unused ? CLEAN : ANYBODY, .unused = unused};
    }
    start_daemon(false);
    settle(UINT_MAX);
}

static enum dropped_step step_named(const char *name)
{
    static const char *const names[] = {[DROP_CLEAN] = "clean",
                                        [DROP_HOLDER_CHECK] = "holder-check",
                                        [DROP_RESTORE] = "restore",
                                        [DROP_SLICE_CLEAN] = "slice-clean",
                                        [DROP_WAIT_FOR_STOP] = "wait-for-stop"};

    for (enum dropped_step step = DROP_CLEAN; step <= DROP_WAIT_FOR_STOP; step++)
        if (strcmp(name, names[step]) == 0)
            return step;
    return DROP_NOTHING;
}

int main(int argc, char **argv)
{
    world.dropped = argc == 4 ? step_named(argv[3]) : DROP_NOTHING;
    if (argc != 3 && world.dropped == DROP_NOTHING)
        return 2;
    world.random = strtoull(argv[1], NULL, 10);
    policy_init(policy);
    for (uint64_t count = strtoull(argv[2], NULL, 10); world.step < count;) {
        boot();
        do {
            random_event();
            settle(UINT_MAX);
            check_promises();
            check_waiting();
        } while (++world.step % EVENTS_PER_BOOT);
        come_to_rest();
        world.has_cluster = false;
        list_devices();
        crowd_the_line();
        come_to_rest();
    }
    policy_free(policy);
    printf("%llu events: %lu grants, %lu cleans, %lu quarantines, %lu restarts, %lu neighbours, %lu slices\n",
           (unsigned long long)world.step, world.grants, world.cleans, world.quarantines, world.restarts, world.mixings,
           world.slices);
    printf("%lu backfills, %lu waits inside reservations, %lu stopped waiters\n", world.backfills, world.inner_waits,
           world.stops);
    printf("%lu bookings begun, %lu leases cut short\n", world.bookings, world.cuts);
    printf("%lu leases reclaimed, %lu GPUs adopted\n", world.reclaims, world.adoptions);
    printf("%lu VMs, %lu spells under another driver\n", world.vms, world.spells);
    printf("%lu grants to pods, %lu ready GPUs with an obstacle\n", world.pods, world.obstacles);
    return 0;
}
