/* The daemon's helper processes: each acts on the world at some later moment, and may fail. */
#include "world.h"

static struct policy *const policy = &world.policy;

void begin_operation(struct action action)
{
    struct operation operation = {.action = action, .lease_id = action.lease ? action.lease->id : 0};

    if (action.kind > LEASE_SAVE && action.kind < LEASE_ADMIT)
        return; /* these only inform */
    if (action.device)
        operation = (struct operation){.action = action,
                                       .generation = action.device->generation,
                                       .cleans = device_needs_clean(action.device),
                                       .restores = action.device->restores_power};
    if (action.lease && action.kind == LEASE_TIMESLICE) {
        operation.command = ++((struct job *)action.lease)->commands;
        operation.run = action.lease->timeslice.may_run;
    }
    REQUIRE(world.operation_count < OPERATIONS_MAX, "helpers do not pile up");
    world.operations[world.operation_count++] = operation;
}

static void restore_level(unsigned slot, bool forget)
{
    struct true_gpu *gpu = &world.gpus[gpu_slot_of(slot)];

    if (gpu->saved)
        gpu->level = 0;
    gpu->saved &= !forget;
}

/* A holder can dirty the GPU again at any time. */
static void run_cleaner(struct true_device *device)
{
    device->data_of = device->held_by ? device->held_by : CLEAN;
    world.cleans++;
}

static void finish_scan(struct policy_device *device, const struct true_device *known)
{
    if (fails(60))
        policy_device_failed(policy, device, "a ring is stuck");
    else if (!known->held_by || world.dropped == DROP_HOLDER_CHECK)
        policy_scanned(policy, device, HOLDERS_NONE, "");
    else
        policy_scanned(policy, device, known->held_by == ANYBODY ? HOLDERS_FOREIGN : HOLDERS_TENANT, "a process");
    report_occupant(device);
}

static void finish_clean(const struct operation *operation, struct true_device *known)
{
    if (fails(40)) {
        policy_device_failed(policy, operation->action.device, "the cleaner failed");
        return;
    }
    if (operation->restores && world.dropped != DROP_RESTORE)
        restore_level(known->slot, true);
    if (operation->cleans && world.dropped != DROP_CLEAN)
        run_cleaner(known);
    policy_cleaned(policy, operation->action.device, operation->cleans);
}

static void finish_slice_clean(struct policy_device *device, struct true_device *known)
{
    for (const struct job *job = world.jobs; job < world.jobs + LEASES_MAX; job++)
        REQUIRE(!job->running || !device_set_has(&job->lease.devices, known->slot), "nobody runs during a clean");
    if (fails(40)) {
        policy_device_failed(policy, device, "the cleaner failed");
        return;
    }
    if (world.dropped != DROP_SLICE_CLEAN)
        run_cleaner(known);
    policy_slice_cleaned(policy, device);
}

/* A worker obeys its newest command, unless it is stuck. */
static void finish_command(const struct operation *operation, struct job *job)
{
    struct true_device *known = truth(device_set_next(&job->lease.devices, 0));

    if (operation->command != job->commands || job->lease.state != LEASE_ACTIVE || fails(30))
        return;
    job->running = operation->run || (job->running && world.dropped == DROP_WAIT_FOR_STOP);
    if (operation->run) {
        REQUIRE(known->data_of == CLEAN || known->data_of == job->lease.request.tenant.id ||
                    !device_is_fenced(policy, &policy->devices[known->slot]),
                "a clean comes between slices");
        known->data_of = job->lease.request.tenant.id;
        world.slices++;
    }
    policy_timeslice_reported(policy, &job->lease, true, below(4) != 0);
}

static void set_isolation(struct policy_device *device)
{
    enum isolation_target target = device_isolation_target(policy, device);

    if (target == TARGET_UNCHANGED)
        return;
    struct true_device *known = truth(device_slot(policy, device));
    bool changes = known->isolated != (target == TARGET_ON);
    known->isolated = target == TARGET_ON;
    policy_isolation_seen(policy, device, known->isolated, changes);
}

static void finish_isolating(struct policy_device *device)
{
    set_isolation(device);
    policy_isolated(policy, device);
}

static void finish_admission(struct policy_lease *lease)
{
    bool is_new = lease->state == LEASE_ADMITTING && !lease->outer_id && !lease->was_active;
    bool drained = false;

    /* The admission may find a fault in a GPU's memory. */
    FOR_EACH_DEVICE(slot, &lease->devices) {
        if (is_new && fails(200))
            policy_drain(policy, &policy->devices[slot], true, "a memory error");
        drained |= policy->devices[slot].drained;
    }
    bool put_back = policy_put_back_if_drained(policy, lease);
    REQUIRE(put_back == (is_new && drained), "a new lease is admitted to a drained device, or put back for nothing");
    REQUIRE(!put_back || lease->state != LEASE_ADMITTING, "a lease that was put back is still being admitted");
    if (put_back)
        return;
    FOR_EACH_DEVICE(slot, &lease->devices) {
        struct policy_device *device = &policy->devices[slot];
        struct true_device *known = truth(slot);
        bool joins = lease_joins(lease, device);
        bool occupied = !joins && known->held_by && device_is_fenced(policy, device);
        if (lease->adopts)
            occupied = known->held_by != ANYBODY || known->occupant != lease->request.tenant.id;
        if (lease->outer_id)
            break;
        if (!device->facts.usable && lease->request.kind == LEASE_VM)
            continue;
        if (occupied || fails(100)) {
            policy_device_unfit(policy, lease, device, occupied, "unfit");
            return;
        }
        if (!joins && !lease->adopts && device_needs_clean(device))
            run_cleaner(known);
        set_isolation(device);
        world.gpus[gpu_slot_of(slot)].saved |= lease_remembers_power(policy, lease, slot);
    }
    policy_admitted(policy, lease, fails(100) ? "no cgroup" : NULL);
}

static void finish_lock(struct policy_lease *lease)
{
    FOR_EACH_DEVICE(slot, &lease->devices) {
        struct true_gpu *gpu = &world.gpus[gpu_slot_of(slot)];
        if (gpu->plugged && !gpu->away)
            gpu->level = lease->power_level, gpu->saved = true;
    }
    policy_locked(policy, lease, fails(20) ? "refused" : NULL);
}

static const char *undo_lock(const struct policy_lease *lease)
{
    if (lease->power_level && fails(30))
        return "the level is stuck";
    if (lease->power_level)
        FOR_EACH_DEVICE(slot, &lease->devices)
            restore_level(slot, policy->devices[slot].facts.partitioned);
    return NULL;
}

static void finish_eviction(struct policy_lease *lease)
{
    FOR_EACH_DEVICE(slot, &lease->devices)
        if (lease->was_active && !lease->outer_id && !policy->devices[slot].lease &&
            device_is_fenced(policy, &policy->devices[slot]) && policy->devices[slot].awaiting_release &&
            policy->devices[slot].facts.usable && fails(8))
            truth(slot)->held_by = lease->request.tenant.id;
    ((struct job *)lease)->running = false;
    policy_evicted(policy, lease, undo_lock(lease));
}

static void finish_for_lease(enum action_kind kind, struct policy_lease *lease)
{
    if (kind == LEASE_ADMIT)
        finish_admission(lease);
    else if (kind == LEASE_LOCK)
        finish_lock(lease);
    else if (kind == LEASE_UNLOCK)
        policy_unlocked(policy, lease, undo_lock(lease));
    else if (kind == LEASE_OPEN)
        policy_opened(policy, lease, fails(100) ? "no worker" : NULL);
    else if (kind == LEASE_CHECK_CLIENT)
        finish_client_check((struct job *)lease);
    else if (kind == LEASE_CHECK_USAGE)
        finish_usage_check((struct job *)lease);
    else
        finish_eviction(lease);
}

void finish_operation(size_t index)
{
    struct operation operation = world.operations[index];
    struct policy_device *device = operation.action.device;
    struct job *job = (struct job *)operation.action.lease;

    world.operations[index] = world.operations[--world.operation_count];
    bool lease_lasts = job && job->in_use && job->lease.id == operation.lease_id;
    if (lease_lasts && operation.action.kind == LEASE_TIMESLICE)
        finish_command(&operation, job);
    else if (lease_lasts)
        finish_for_lease(operation.action.kind, &job->lease);
    else if (job)
        REQUIRE(operation.action.kind == LEASE_CHECK_USAGE || operation.action.kind == LEASE_CHECK_CLIENT ||
                    operation.action.kind == LEASE_TIMESLICE,
                "a lease outlasts its helpers");
    else if (operation.action.kind == DEVICE_ISOLATE)
        finish_isolating(device);
    else if (operation.generation == device->generation && operation.action.kind == DEVICE_CLEAN_SLICE)
        finish_slice_clean(device, truth(device_slot(policy, device)));
    else if (operation.generation == device->generation && operation.action.kind == DEVICE_SCAN)
        finish_scan(device, truth(device_slot(policy, device)));
    else if (operation.generation == device->generation)
        finish_clean(&operation, truth(device_slot(policy, device)));
}
