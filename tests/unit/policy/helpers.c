/* The daemon's helper processes: each acts on the world at some later moment, and may fail. */
#include "world.h"

static struct policy *const policy = &world.policy;

void begin_operation(struct action action)
{
    struct operation operation = {.action = action, .lease_id = action.lease ? action.lease->id : 0};

    if (action.kind > LEASE_SAVE && action.kind < LEASE_ADMIT)
        return; /* only words */
    if (action.unit)
        operation = (struct operation){.action = action,
                                       .epoch = action.unit->epoch,
                                       .cleans = unit_needs_clean(action.unit),
                                       .restores = action.unit->restores_power};
    if (action.lease && action.kind == LEASE_PACE) {
        operation.order = ++((struct job *)action.lease)->orders;
        operation.run = action.lease->pace.may_run;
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
static void run_cleaner(struct true_unit *unit)
{
    unit->data_of = unit->held_by ? unit->held_by : CLEAN;
    world.cleans++;
}

static void finish_scan(struct unit *unit, const struct true_unit *known)
{
    if (fails(60))
        policy_unit_failed(policy, unit, "a ring is stuck");
    else if (!known->held_by)
        policy_scanned(policy, unit, HOLDERS_NONE, "");
    else
        policy_scanned(policy, unit, known->held_by == ANYBODY ? HOLDERS_FOREIGN : HOLDERS_TENANT, "a process");
}

static void finish_clean(const struct operation *operation, struct true_unit *known)
{
    if (fails(40)) {
        policy_unit_failed(policy, operation->action.unit, "the cleaner failed");
        return;
    }
    if (operation->restores)
        restore_level(known->slot, true);
    if (operation->cleans)
        run_cleaner(known);
    policy_cleaned(policy, operation->action.unit, operation->cleans);
}

static void finish_slice_clean(struct unit *unit, struct true_unit *known)
{
    for (const struct job *job = world.jobs; job < world.jobs + LEASES_MAX; job++)
        REQUIRE(!job->running || !unit_set_has(&job->lease.units, known->slot), "nobody runs during a clean");
    if (fails(40)) {
        policy_unit_failed(policy, unit, "the cleaner failed");
        return;
    }
    run_cleaner(known);
    policy_slice_cleaned(policy, unit);
}

/* A worker obeys its newest order, unless it is stuck. */
static void finish_order(const struct operation *operation, struct job *job)
{
    struct true_unit *known = truth(unit_set_next(&job->lease.units, 0));

    if (operation->order != job->orders || job->lease.state != LEASE_ACTIVE || fails(30))
        return;
    job->running = operation->run;
    if (job->running) {
        REQUIRE(known->data_of == CLEAN || known->data_of == job->lease.request.tenant.id ||
                    !unit_is_fenced(policy, &policy->units[known->slot]),
                "a clean comes between slices");
        known->data_of = job->lease.request.tenant.id;
        world.slices++;
    }
    policy_paced(policy, &job->lease, true, below(4) != 0);
}

static void set_isolation(struct unit *unit)
{
    enum isolation_wish wish = unit_isolation_wish(policy, unit);

    if (wish == WISH_LEAVE)
        return;
    struct true_unit *known = truth(unit_slot(policy, unit));
    bool changes = known->isolated != (wish == WISH_ON);
    known->isolated = wish == WISH_ON;
    policy_isolation_seen(policy, unit, known->isolated, changes);
}

static void finish_isolating(struct unit *unit)
{
    set_isolation(unit);
    policy_isolated(policy, unit);
}

static void finish_admission(struct lease *lease)
{
    FOR_EACH_UNIT(slot, &lease->units) {
        struct unit *unit = &policy->units[slot];
        struct true_unit *known = truth(slot);
        bool joins = lease_joins(lease, unit);
        bool occupied = !joins && known->held_by && unit_is_fenced(policy, unit);
        if (lease->outer_id)
            break;
        if (occupied || fails(100)) {
            policy_unit_unfit(policy, lease, unit, occupied, "unfit");
            return;
        }
        if (!joins && unit_needs_clean(unit))
            run_cleaner(known);
        set_isolation(unit);
        world.gpus[gpu_slot_of(slot)].saved |= lease_remembers_power(policy, lease, slot);
    }
    policy_admitted(policy, lease, fails(100) ? "no cgroup" : NULL);
}

static void finish_lock(struct lease *lease)
{
    FOR_EACH_UNIT(slot, &lease->units) {
        struct true_gpu *gpu = &world.gpus[gpu_slot_of(slot)];
        if (gpu->plugged)
            *gpu = (struct true_gpu){true, lease->power_level, true};
    }
    policy_locked(policy, lease, fails(20) ? "refused" : NULL);
}

static const char *undo_lock(const struct lease *lease)
{
    if (lease->power_level && fails(30))
        return "the level is stuck";
    if (lease->power_level)
        FOR_EACH_UNIT(slot, &lease->units)
            restore_level(slot, policy->units[slot].facts.partitioned);
    return NULL;
}

static void finish_eviction(struct lease *lease)
{
    FOR_EACH_UNIT(slot, &lease->units)
        if (lease->was_active && !lease->outer_id && !policy->units[slot].lease &&
            unit_is_fenced(policy, &policy->units[slot]) && policy->units[slot].departing &&
            policy->units[slot].facts.usable && fails(8))
            truth(slot)->held_by = lease->request.tenant.id;
    ((struct job *)lease)->running = false;
    policy_evicted(policy, lease, undo_lock(lease));
}

static void finish_for_lease(enum action_kind kind, struct lease *lease)
{
    if (kind == LEASE_ADMIT)
        finish_admission(lease);
    else if (kind == LEASE_LOCK)
        finish_lock(lease);
    else if (kind == LEASE_UNLOCK)
        policy_unlocked(policy, lease, undo_lock(lease));
    else if (kind == LEASE_OPEN)
        policy_opened(policy, lease, fails(100) ? "no worker" : NULL);
    else if (kind == LEASE_LOOK)
        policy_usage(policy, lease, fails(2));
    else
        finish_eviction(lease);
}

void finish_operation(size_t index)
{
    struct operation operation = world.operations[index];
    struct unit *unit = operation.action.unit;
    struct job *job = (struct job *)operation.action.lease;

    world.operations[index] = world.operations[--world.operation_count];
    bool lease_lasts = job && job->in_use && job->lease.id == operation.lease_id;
    if (lease_lasts && operation.action.kind == LEASE_PACE)
        finish_order(&operation, job);
    else if (lease_lasts)
        finish_for_lease(operation.action.kind, &job->lease);
    else if (job)
        REQUIRE(operation.action.kind == LEASE_LOOK || operation.action.kind == LEASE_PACE,
                "a lease outlasts its helpers");
    else if (operation.action.kind == UNIT_ISOLATE)
        finish_isolating(unit);
    else if (operation.epoch == unit->epoch && operation.action.kind == UNIT_CLEAN_SLICE)
        finish_slice_clean(unit, truth(unit_slot(policy, unit)));
    else if (operation.epoch == unit->epoch && operation.action.kind == UNIT_SCAN)
        finish_scan(unit, truth(unit_slot(policy, unit)));
    else if (operation.epoch == unit->epoch)
        finish_clean(&operation, truth(unit_slot(policy, unit)));
}
