/* The daemon around the policy: it carries out actions, stores state, and is restarted. */
#include "world.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct world world;

unsigned below(unsigned limit)
{
    world.random = world.random * 6364136223846793005U + 1442695040888963407U;
    return (unsigned)(world.random >> 33) % limit;
}

bool fails(unsigned one_in)
{
    return !world.calm && below(one_in) == 0;
}

void require(bool holds, const char *promise, const char *condition)
{
    if (holds)
        return;
    printf("event %" PRIu64 " breaks a promise: %s (%s)\n", world.step, promise, condition);
    (void)fflush(stdout);
    _Exit(1);
}

struct true_device *truth(unsigned slot)
{
    struct true_device *device = world.devices;

    while (device->slot != slot)
        device++;
    return device;
}

/* GPU 0 has a cleaner, 1 has none, 2 is open, and 3 is in four partitions, three of them sliced. */
void list_devices(void)
{
    static struct device_listing listings[DEVICES];
    size_t count = 0;

    for (unsigned i = 0; i < DEVICES; i++) {
        unsigned gpu = i < GPUS ? i : GPUS - 1;
        world.devices[i].slot = gpu * PARTITIONS_PER_GPU + (i - gpu);
        bool away = world.gpus[gpu].away;
        bool whole = away || world.gpus[gpu].whole;
        if (!world.gpus[gpu].plugged || (whole && i >= GPUS))
            continue;
        listings[count++] = (struct device_listing){world.devices[i].slot,
                                                    {.id = {(char)('a' + i)},
                                                     .usable = !away,
                                                     .other_driver = away,
                                                     .mode = gpu == 2 ? MODE_OPEN : MODE_MANAGED,
                                                     .slicing = i < GPUS ? SLICING_OFF
                                                                : i % 2  ? SLICING_SOLID
                                                                         : SLICING_LIQUID,
                                                     .partitioned = gpu == 3 && !whole,
                                                     .scheduler = world.has_cluster && (gpu == 0 || gpu == 3),
                                                     .has_isolation = gpu != 1,
                                                     .cleaning = gpu == 1   ? CLEANING_NONE
                                                                 : gpu == 2 ? CLEANING_SCRUB
                                                                            : CLEANING_FIRMWARE,
                                                     .vram_bytes = gpu == 3 ? 48 : 192}};
        TEXT_FORMAT(listings[count - 1].facts.target, "%s", gpu == 1 ? "gfx1100" : "gfx942");
    }
    policy_set_devices(&world.policy, listings, count);
}

/* Returns whether `other` is another tenant's. */
static bool check_neighbour(const struct policy_lease *lease, const struct policy_lease *other, unsigned slot)
{
    if (other->request.tenant.id == lease->request.tenant.id) {
        REQUIRE(lease->outer_id || (lease->request.shared && other->request.shared), "no GPU is granted twice");
        return false;
    }
    REQUIRE(lease->request.shared && other->request.shared && !lease->outer_id && !other->outer_id,
            "no GPU is granted twice");
    REQUIRE(lease->request.kind == LEASE_BROKERED && other->request.kind == LEASE_BROKERED,
            "different users share only through brokered leases");
    REQUIRE((lease->timeslice.sliced && other->timeslice.sliced) || truth(slot)->isolated,
            "those who share are kept apart");
    REQUIRE(!world.policy.devices[slot].canary_failed, "different users do not share a GPU whose cleaner has failed");
    return true;
}

static void open_gate(struct job *job)
{
    const struct policy_lease *lease = &job->lease;
    uint64_t tenant = lease->request.tenant.id;

    FOR_EACH_DEVICE(slot, &lease->devices) {
        struct true_device *device = truth(slot);
        bool firmware_cleans = device->isolated && lease->request.shared && lease->request.kind == LEASE_BROKERED &&
                               device->stored.facts.cleaning == CLEANING_FIRMWARE && device->stored.tenants_mixed;
        for (const struct job *other = world.jobs; other < world.jobs + LEASES_MAX; other++)
            if (other != job && other->in_use && other->gate_open && device_set_has(&other->lease.devices, slot))
                world.mixings += check_neighbour(lease, &other->lease, slot);
        check_cluster_grant(lease, slot);
        REQUIRE(!lease->request.target[0] ||
                    (strcmp(lease->request.target, "gfx1100") == 0) == (gpu_slot_of(slot) == 1),
                "a lease has the target that it asked for");
        if (lease->adopts) {
            check_adoption(lease, device);
            continue;
        }
        if (device_is_fenced(&world.policy, &world.policy.devices[slot]) && !lease->outer_id) {
            REQUIRE(device->data_of == CLEAN || device->data_of == tenant || lease->timeslice.sliced || firmware_cleans,
                    "no dirty hand-over");
            REQUIRE(device->held_by == 0, "no grant while a holder lingers");
            REQUIRE(device->stored.dirty_state != DIRTY_NONE && job->is_stored, "a restart forgets no dirty GPU");
        }
        if (!lease->timeslice.sliced)
            device->data_of = tenant;
    }
    job->gate_open = true;
    world.grants++;
}

static void carry_out(struct action action)
{
    struct job *job = (struct job *)action.lease;

    check_booking_action(action);
    if (action.kind == LEASE_EVICT && job->lease.adopts && !job->lease.was_active)
        FOR_EACH_DEVICE(slot, &job->lease.devices)
            REQUIRE(!world.policy.devices[slot].awaiting_release, "an adoption that fails ends nobody's work");
    switch (action.kind) {
    case DEVICE_SAVE:
        truth(device_slot(&world.policy, action.device))->stored = *action.device;
        truth(device_slot(&world.policy, action.device))->is_stored = true;
        break;
    case DEVICE_QUARANTINED:
        world.quarantines++;
        break;
    case LEASE_SAVE:
        job->is_stored |= job->lease.state != LEASE_GONE;
        job->stored = job->lease.state != LEASE_GONE ? job->lease : job->stored;
        break;
    case LEASE_WARN_WANTED:
        check_told_wanted(job);
        break;
    case LEASE_ADMIT:
        check_admission(job);
        check_vm_admission(job);
        begin_operation(action);
        break;
    case LEASE_WARN_IDLE:
        job->warned_idle = true;
        break;
    case LEASE_CLOSE:
        job->gate_open = false;
        break;
    case LEASE_FORGET:
        REQUIRE(!job->gate_open && !job->running, "no lease, no managed GPU");
        job->in_use = job->is_stored = false;
        break;
    case LEASE_OPEN:
        if (job->lease.state == LEASE_ADMITTING)
            open_gate(job);
        /* fall through */
    default:
        begin_operation(action);
    }
}

void settle(unsigned at_most)
{
    struct action action;

    for (; at_most > 0 && policy_next_action(&world.policy, &action); at_most--)
        carry_out(action);
}

static void load_device(struct true_device *known, bool gate_was_down)
{
    struct policy_device *device = &world.policy.devices[known->slot];
    const struct policy_device *stored = &known->stored;

    *device =
        (struct policy_device){.step = stored->step,
                               .dirty_state = stored->facts.mode == MODE_MANAGED ? stored->dirty_state : DIRTY_UNKNOWN,
                               .last_tenant = stored->last_tenant,
                               .last_lease_id = stored->last_lease_id,
                               .absence = stored->absence,
                               .awaiting_release = stored->awaiting_release,
                               .used_natively = stored->used_natively,
                               .tenants_mixed = stored->tenants_mixed,
                               .slices.rule = stored->slices.rule,
                               .canary_failed = stored->canary_failed,
                               .drained = stored->drained};
    policy_restore_device(&world.policy, device, gate_was_down);
    if (gate_was_down && stored->step == STEP_IDLE && device_has_cleaner(stored) && stored->facts.usable)
        known->data_of = ANYBODY;
}

static void load_lease(struct job *job)
{
    job->lease = job->stored;
    job->lease.operation_under_way = job->lease.stalled = job->lease.relocking = job->lease.unlock_due = false;
    job->lease.due_actions = 0;
    job->lease.waitlist = NULL;
    job->lease.booking.lapsing = false;
    job->placed = true;
    job->lease.inside = job->lease.stopped = job->known_stopped = false;
    job->lease.client_check = (struct client_check){0};
    job->lease.tell_wanted_at = job->lease.backfill.lender_id = 0;
    job->lease.timeslice = (struct timeslice){0};
    job->lease.reclaim_at = NEVER;
    /* The last daemon may have died before it stored what a check found. The next one warns and checks again. */
    job->worked_at = job->lease.idle_since < job->worked_at ? job->lease.idle_since : job->worked_at;
    job->warned_idle = false;
    REQUIRE(policy_restore_lease(&world.policy, &job->lease), "jobs outlive the daemon");
    job->gate_open = job->lease.state == LEASE_ACTIVE;
}

static struct job *stored_job_after(uint64_t order)
{
    struct job *next = NULL;

    for (struct job *job = world.jobs; job < world.jobs + LEASES_MAX; job++)
        if (job->is_stored && lease_restore_order(&job->stored) > order &&
            (!next || lease_restore_order(&job->stored) < lease_restore_order(&next->stored)))
            next = job;
    return next;
}

/* All that is left of the last daemon is what it stored. */
void start_daemon(bool gate_was_down)
{
    uint64_t now = world.policy.now;

    policy_free(&world.policy);
    memset(&world.policy, 0, sizeof(world.policy));
    policy_init(&world.policy);
    policy_set_time(&world.policy, now);
    policy_set_settings(&world.policy, &(struct policy_settings){.enforce = true,
                                                                 .holder_timeout = 500,
                                                                 .warn_before = 100,
                                                                 .reclaim_idle = below(2) ? 300 : 20,
                                                                 .slice_length = 60,
                                                                 .slice_grace = 400,
                                                                 .kill_grace = 20,
                                                                 .handover_time = 10});
    world.policy.settings.ignore_unbind_fault = below(4) != 0;
    world.policy.settings.max_bookings = 2;
    world.policy.settings.book_ahead = 550;
    world.policy.settings.booking_lapse = 150;
    world.operation_count = 0;
    for (struct true_device *known = world.devices; known < world.devices + DEVICES; known++) {
        policy_device_added(&world.policy, &world.policy.devices[known->slot]);
        if (known->is_stored)
            load_device(known, gate_was_down);
        if (known->unused)
            policy_device_unused(&world.policy, &world.policy.devices[known->slot]);
        known->unused = false;
    }
    list_devices();
    for (unsigned gpu = 0; gpu < GPUS; gpu++)
        policy_restore_power(&world.policy, &world.policy.devices[(size_t)gpu * PARTITIONS_PER_GPU],
                             world.gpus[gpu].saved);
    for (struct job *job = world.jobs; job < world.jobs + LEASES_MAX; job++)
        job->in_use = job->is_stored;
    for (struct job *job = stored_job_after(0); job; job = stored_job_after(lease_restore_order(&job->stored)))
        load_lease(job);
    policy_resumed(&world.policy);
}

static void check_device(const struct true_device *known)
{
    const struct policy_device *device = &world.policy.devices[known->slot];
    const struct true_gpu *gpu = &world.gpus[gpu_slot_of(known->slot)];
    unsigned leases = 0;
    unsigned power_holders = 0;

    for (const struct job *job = world.jobs; job < world.jobs + LEASES_MAX; job++) {
        bool on_gpu = false;
        FOR_EACH_DEVICE(slot, &job->lease.devices)
            on_gpu |= job->in_use && gpu_slot_of(slot) == gpu_slot_of(known->slot);
        leases += on_gpu && device_set_has(&job->lease.devices, known->slot);
        power_holders += on_gpu && job->lease.power_level;
    }
    REQUIRE(leases == device->lease_count, "no GPU is lost");
    REQUIRE(power_holders <= 1, "one holder of the stable power state");
    if (device->lease)
        REQUIRE(device->lease->state < LEASE_ENDING && !device->lease->outer_id, "no lease, no managed GPU");
    if (device_state(device) != STATE_READY)
        return;
    REQUIRE(leases == 0, "no GPU is granted twice");
    REQUIRE(known->held_by == 0 || known->held_by == ANYBODY, "no GPU is ready while its last tenant holds it");
    REQUIRE(device->facts.partitioned || gpu->level == 0, "the previous power level comes back");
    if (device_has_cleaner(device) && device_is_fenced(&world.policy, device))
        REQUIRE(known->data_of == CLEAN || known->held_by == ANYBODY, "a ready GPU is clean");
}

void check_promises(void)
{
    check_bookings();
    check_vms();
    check_cluster();
    for (unsigned i = 0; i < DEVICES; i++)
        check_device(&world.devices[i]);
    for (const struct job *job = world.jobs; job < world.jobs + LEASES_MAX; job++)
        if (job->in_use && job->lease.state != LEASE_ADMITTING)
            REQUIRE(job->gate_open == (job->lease.state == LEASE_ACTIVE), "no lease, no managed GPU");
}
