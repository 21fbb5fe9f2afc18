#include "daemon/state/records_load.h"

#include "common/base/clock.h"
#include "common/base/scope.h"
#include "daemon/host/process/pidref.h"
#include "daemon/state/records.h"
#include "daemon/store/state.pb-c.h"
#include "proto/arena.h"

#include <errno.h>
#include <string.h>

static struct pidref pidref_from(const Stored__Anchor *stored)
{
    return (struct pidref){stored->pid, stored->identity};
}

/* Each of a GPU's devices has a copy, and a kill may have come between their writes. */
static void load_verification(const Stored__Proof *stored, struct verification *verification)
{
    if (!stored || stored->verdict > VERIFY_NO_SCRUB || stored->runs < verification->runs)
        return;
    TEXT_FORMAT(verification->subject, "%s", stored->subject);
    verification->stale = stored->stale || (verification->stale && stored->runs == verification->runs);
    verification->runs = stored->runs;
    verification->verified_at = stored->verified_at;
    verification->switch_cleans = stored->switch_cleans;
    verification->allocation =
        stored->allocation <= ALLOCATION_LEAKS ? (enum allocation)stored->allocation : ALLOCATION_UNKNOWN;
    verification->handles = stored->handles <= HANDLES_FAULTY ? (enum handles)stored->handles : HANDLES_UNKNOWN;
    /* Of what an older canary said, only that it survived still holds. */
    if (stored->canary_version < CANARY_VERSION && stored->verdict != VERIFY_FAILED) {
        verification->report = (struct verify_report){0};
        return;
    }
    verification->report.result = (enum verify_result)stored->verdict;
    TEXT_FORMAT(verification->report.detail, "%s", stored->detail);
    verification->report.control = (struct scrub_counts){
        .lds = stored->control_lds, .vectors = stored->control_vectors, .scalars = stored->control_scalars};
    verification->report.marks_control = (struct vram_canary_found){stored->control_vram, stored->control_gds};
}

static struct wipe_record wipe_from(const Stored__Wipe *stored)
{
    return (struct wipe_record){.wipe = {.wiped = stored->wiped,
                                         .reserved = stored->reserved,
                                         .unwiped = stored->unwiped,
                                         .total = stored->total,
                                         .gds = stored->gds,
                                         .took_ms = stored->took_ms},
                                .stranded = stored->stranded,
                                .ended_at = stored->ended_at};
}

static void load_cleans(const Stored__Unit *stored, struct device *device, struct gpu_slot *gpu)
{
    const Stored__Receipt *receipt = stored->receipt;

    device->model->vram = (enum dirty_state)stored->vram;
    device->model->left_at = stored->left_at;
    device->cleaned_at = stored->cleaned_at;
    device->was_reset = stored->was_reset;
    if (stored->wipe && stored->wipe->ended_at > gpu->last_wipe.ended_at) {
        gpu->last_wipe = wipe_from(stored->wipe);
        gpu->exempt_opens_at_wipe = stored->wipe_mark;
    }
    if (receipt && receipt->cleaning <= CLEANING_FIRMWARE)
        device->receipt = (struct receipt){.taken = true,
                                           .cleaning = (enum cleaning_level)receipt->cleaning,
                                           .cleaning_off = receipt->cleaning_off,
                                           .left_at = receipt->left_at,
                                           .cleaned_at = receipt->cleaned_at,
                                           .verified_at = receipt->verified_at,
                                           .wipe = wipe_from(receipt->wipe),
                                           .vram_own = receipt->vram_own,
                                           .shortfalls = receipt->shortfalls};
}

static int load_device(struct state *state, const Stored__Unit *stored, unsigned number)
{
    if (stored->slot >= DEVICE_SLOTS || state->devices[stored->slot] || stored->step > STEP_FAILED ||
        stored->residue > DIRTY_TENANT || stored->before_scrub > DIRTY_TENANT || stored->vram > DIRTY_TENANT ||
        stored->isolation_by_hand > ISOLATION_OFF || stored->slicing > SLICING_LIQUID ||
        stored->absence > ABSENCE_SPELL)
        return -EBADMSG;
    struct gpu_slot *gpu = &state->gpus[gpu_slot_of(stored->slot)];
    if (gpu->pci[0] && strcmp(gpu->pci, stored->pci) != 0)
        return -EBADMSG;
    struct device *device = device_get(state, stored->slot);
    if (!device)
        return -ENOMEM;
    TEXT_FORMAT(gpu->pci, "%s", stored->pci);
    gpu->seen_usable |= stored->seen_usable != 0;
    gpu->display |= stored->display != 0;
    load_verification(stored->proof, &gpu->verification);
    load_cleans(stored, device, gpu);
    device->model->canary_failed = stored->doubted;
    device->record = number;
    device->instance = stored->instance;
    device->exempt_opens_at_clean = stored->clean_mark;
    device->newest_client = stored->newest_client;
    device->reported_lease_id = stored->reported_lease;
    if (stored->spell) {
        device->spell = (struct spell){stored->spell->id, stored->spell->since, stored->spell->began_at, ""};
        TEXT_FORMAT(device->spell.driver, "%s", stored->spell->driver);
    }

    struct policy_device *model = device->model;
    model->step = (enum device_step)stored->step;
    model->since = stored->since;
    TEXT_FORMAT(model->reason, "%s", stored->reason);
    model->dirty_state = (enum dirty_state)stored->residue;
    model->before_scrub = stored->has_before_scrub ? (enum dirty_state)stored->before_scrub : DIRTY_NONE;
    model->last_tenant.id = stored->last_tenant;
    model->last_tenant.owner = stored->last_tenant_owner;
    TEXT_FORMAT(model->last_tenant.name, "%s", stored->last_tenant_name);
    model->last_lease_id = stored->last_lease;
    model->awaiting_release = stored->departing;
    model->absence = (enum absence)stored->absence;
    model->drained = stored->drained;
    TEXT_FORMAT(model->drain_reason, "%s", stored->drain_reason);
    model->isolation_by_hand = (enum isolation_rule)stored->isolation_by_hand;
    model->isolated_by_us = stored->isolated_by_us;
    model->used_natively = stored->used_natively;
    model->tenants_mixed = stored->tenants_mixed;
    model->slices.rule = (enum slicing_rule)stored->slicing;
    return 0;
}

static void load_lease_fields(const Stored__Lease *stored, struct policy_lease *lease)
{
    struct request *request = &lease->request;

    request->tenant.id = stored->tenant;
    if (request_kind(request)->configured || request_kind(request)->passthrough)
        request->owner = stored->tenant;
    TEXT_FORMAT(request->tenant.name, "%s", stored->tenant_name);
    request->count = stored->count;
    memcpy(&request->named, stored->named.data, sizeof(request->named));
    request->min_vram_bytes = stored->min_vram_bytes;
    TEXT_FORMAT(request->target, "%s", stored->target ? stored->target : "");
    request->shared_memory = stored->shared_memory;
    request->shared = stored->shared;
    request->give_up_at = stored->give_up_at;
    request->impatient = stored->impatient;
    request->duration = stored->duration;
    request->power_level = stored->requested_power;
    request->ends_at = stored->ends_at;
    request->booked = stored->has_booked_from && stored->kind == LEASE_RESERVATION;
    request->starts_at = stored->booked_from;
    request->movable = stored->movable;
    request->parent_id = stored->parent;

    lease->id = stored->id;
    lease->state = (enum lease_state)stored->state;
    memcpy(&lease->devices, stored->units.data, sizeof(lease->devices));
    lease->outer_id = stored->outer;
    lease->since = stored->since;
    lease->expires_at = stored->expires_at;
    lease->was_active = stored->was_active;
    lease->expiry_warned = stored->expiry_warned;
    lease->closing = stored->closing;
    lease->adopts = stored->adopts;
    lease->vm_started = stored->vm_started;
    lease->booking =
        (struct booking){.taken_up = stored->taken_up, .cut_by = stored->cut_by, .full_expiry = stored->full_expiry};
    lease->idle_since = stored->idle_since;
    lease->reclaim_at = NEVER;
    lease->cause = (enum end_cause)stored->cause;
    lease->ending.kind = (enum refusal_kind)stored->refusal;
    TEXT_FORMAT(lease->ending.text, "%s", stored->reason);
    lease->power_level = stored->power;
    lease->promotion = stored->promotion;
    lease->told_wanted = stored->told_wanted;
    lease->backfill.ends_by = stored->backfill_ends_by;
    lease->power_lapsed = stored->power_lapsed;
}

static int load_lease(struct state *state, const Stored__Lease *stored, unsigned number)
{
    if (stored->kind >= LEASE_KINDS || stored->state > LEASE_ENDING || stored->cause > END_LOGGED_OUT ||
        stored->refusal > REFUSED_DENIED || stored->token.len != TOKEN_SIZE || stored->count == 0 ||
        stored->named.len != sizeof(struct device_set) || stored->units.len != sizeof(struct device_set) ||
        (unsigned)stored->power > POWER_PEAK || (unsigned)stored->requested_power > POWER_PEAK)
        return -EBADMSG;
    bool has_pods = lease_kind_info((enum lease_kind)stored->kind)->kubernetes;
    if (has_pods && (!stored->kube_namespace || !stored->pod_name))
        return -EBADMSG;
    struct credentials who = {.uid = stored->uid,
                              .group_count = stored->n_groups,
                              .groups = stored->groups,
                              .owner = stored->owner,
                              .chose_groups = stored->chose_groups != 0,
                              .contained = stored->contained != 0,
                              .stranger = stored->stranger != 0};
    struct lease *lease = lease_new(state, (enum lease_kind)stored->kind, &who, stored->note);
    if (!lease || !lease_set_command(lease, stored->command) ||
        (has_pods && !lease_set_pods(lease, stored->kube_namespace, stored->pod_name, stored->claim)))
        return -ENOMEM;
    load_lease_fields(stored, &lease->model);
    lease->record = number;
    memcpy(lease->token, stored->token.data, TOKEN_SIZE);
    lease->began_at = stored->began_at;
    lease->used_ms = stored->has_used_ms ? stored->used_ms : NEVER;
    lease->cgroup_id = stored->cgroup;
    lease->key = stored->key;
    lease->job_id = stored->job;
    lease->joined_others = stored->joined_others;
    lease->client.pidref = pidref_from(stored->anchor);
    lease->worker.pidref = pidref_from(stored->worker);
    lease->socket_lost = stored->socket_unsent && stored->state == LEASE_ACTIVE;
    lease->restarting_worker = stored->restarting_worker;
    lease->power_keeper.pidref = pidref_from(stored->power_keeper);
    TEXT_FORMAT(lease->power.level, "%s", stored->power_level);
    TEXT_FORMAT(lease->power.applied, "%s", stored->power_applied);
    lease->power.kernel_lock = stored->kernel_lock;
    return 0;
}

/* A daemon that was killed can leave a pod whose lease it had not yet stored, or had dropped already. */
static int load_pod(struct state *state, const Stored__Pod *stored, unsigned number)
{
    struct lease *lease = lease_find(state, stored->lease);

    if (!lease || !lease->pods || lease->pods->count == CLAIM_PODS_MAX || pod_find(lease->pods, stored->cgroup)) {
        record_drop(state, &number);
        return 0;
    }

    struct pod *pod = pod_add(lease->pods, stored->cgroup, stored->name);
    if (!pod)
        return -ENOMEM;
    pod->announced = stored->announced;
    pod->record = number;
    return 0;
}

/* In a pass of their own, as a pod's record can lie before its lease's. */
static int load_pods(struct state *state)
{
    int r = 0;

    for (unsigned number = 1; r == 0 && number < state->store.count; number++) {
        uint8_t payload[STORE_PAYLOAD_MAX];
        struct arena arena = ARENA(64 * STORE_RECORD_SIZE);
        size_t size = store_read(&state->store, number, payload);
        const Stored__Record *record = size ? arena_unpack(&arena, &stored__record__descriptor, payload, size) : NULL;

        if (record && record->pod)
            r = load_pod(state, record->pod, number);
        arena_free(&arena);
    }
    return r;
}

static int load_login(struct state *state, const Stored__Session *stored, unsigned number)
{
    struct login *login = login_new(state, stored->uid, pidref_from(stored->anchor));

    if (!login)
        return -ENOMEM;
    login->record = number;
    return 0;
}

static int load_ending(struct state *state, const Stored__Ending *stored, unsigned number)
{
    struct ending fields = {.uid = stored->uid,
                            .lease_id = stored->lease,
                            .kind = (enum lease_kind)stored->kind,
                            .ended_at = stored->ended_at,
                            .record = number};

    if (stored->kind >= LEASE_KINDS)
        return -EBADMSG;
    TEXT_FORMAT(fields.gpus, "%s", stored->gpus);
    TEXT_FORMAT(fields.note, "%s", stored->note);
    TEXT_FORMAT(fields.reason, "%s", stored->reason);
    return ending_new(state, &fields) ? 0 : -ENOMEM;
}

static int load_exempt_cgroups(struct state *state, const Stored__ExemptCgroups *stored, unsigned number)
{
    struct exempt_cgroups *cgroups = &state->exempt_cgroups;

    if (cgroups->record || stored->n_ids > EXEMPT_CGROUPS_MAX)
        return -EBADMSG;
    for (; cgroups->count < stored->n_ids; cgroups->count++)
        cgroups->ids[cgroups->count] = stored->ids[cgroups->count];
    cgroups->record = number;
    return 0;
}

/* A record without `boottime` has its times on CLOCK_MONOTONIC. */
static void move_to_boottime(Stored__Record *record)
{
    uint64_t awake = monotonic_ms();
    uint64_t suspended = (boottime_ms() - awake) / 1000 * 1000; /* or the gap between the two readings would count */

    if (record->unit) {
        record->unit->since = time_after(record->unit->since, suspended);
        record->unit->left_at = time_after(record->unit->left_at, record->unit->left_at ? suspended : 0);
    }
    if (record->lease) {
        uint64_t *const times[] = {&record->lease->since, &record->lease->give_up_at, &record->lease->expires_at,
                                   &record->lease->idle_since};
        for (size_t i = 0; i < COUNT_OF(times); i++)
            *times[i] = time_after(*times[i], suspended);
    }
}

/* Returns 1 when the record is in use. */
static int load_record(struct state *state, unsigned number)
{
    uint8_t payload[STORE_PAYLOAD_MAX];
    struct arena arena = ARENA(64 * STORE_RECORD_SIZE);
    size_t size = store_read(&state->store, number, payload);
    Stored__Record *record = size ? arena_unpack(&arena, &stored__record__descriptor, payload, size) : NULL;
    int r = record ? 0 : -EBADMSG;

    if (record && !record->boottime)
        move_to_boottime(record);
    if (record && record->next_lease_id > state->next_lease_id)
        state->next_lease_id = record->next_lease_id;
    if (record && record->log_position > state->log_position)
        state->log_position = record->log_position;
    if (record && record->pod)
        r = 0; /* load_pods takes it */
    else if (record && record->unit)
        r = load_device(state, record->unit, number);
    else if (record && record->lease)
        r = load_lease(state, record->lease, number);
    else if (record && record->session)
        r = load_login(state, record->session, number);
    else if (record && record->ending)
        r = load_ending(state, record->ending, number);
    else if (record && record->exempt_cgroups)
        r = load_exempt_cgroups(state, record->exempt_cgroups, number);
    if (r == 0)
        r = record->unit || record->lease || record->ending || record->exempt_cgroups || record->session || record->pod;
    arena_free(&arena);
    return r;
}

static bool has_devices(const struct state *state, const struct device_set *devices)
{
    FOR_EACH_DEVICE(slot, devices)
        if (!state->devices[slot])
            return false;
    return true;
}

/* A slot number means nothing without the device's own record. Such a lease's processes show up as occupants. */
static void drop_leases_without_devices(struct state *state)
{
    for (struct lease *lease = TAILQ_FIRST(&state->leases), *next; lease; lease = next) {
        next = TAILQ_NEXT(lease, link);
        if (has_devices(state, &lease->model.devices) && has_devices(state, &lease->model.request.named))
            continue;
        state->store.damaged = true;
        record_drop(state, &lease->record);
        lease_free(state, lease);
    }
}

/* Also finds a file that was cut short between records. */
static void disown_devices_without_leases(struct state *state)
{
    struct device_set covered = {0};
    const struct lease *lease;

    TAILQ_FOREACH(lease, &state->leases, link)
        covered = device_set_either(&covered, &lease->model.devices);
    for (unsigned slot = 0; slot < DEVICE_SLOTS; slot++) {
        struct policy_device *device = state->devices[slot] ? state->devices[slot]->model : NULL;
        if (device && device->step == STEP_LEASED && device->awaiting_release && !device_set_has(&covered, slot)) {
            device->awaiting_release = false;
            state->store.damaged = true;
        }
    }
}

/* An old job's cgroup and its client still go by its id. No host has made a lease for each millisecond since boot. */
void records_note_loss(struct state *state)
{
    state->store.damaged = true;
    if (state->next_lease_id < state->policy.now)
        state->next_lease_id = state->policy.now;
}

int records_load(struct state *state, struct error *error)
{
    state->next_lease_id = 1;
    for (unsigned number = 1; number < state->store.count; number++) {
        int r = load_record(state, number);
        unsigned unused = number;
        if (r == -ENOMEM)
            return error_set(error, r, "out of memory while reading the stored state");
        state->store.damaged |= r < 0;
        if (r < 0)
            record_drop(state, &unused);
        else if (r == 0)
            store_recycle(&state->store, number);
    }
    drop_leases_without_devices(state);
    if (load_pods(state) < 0)
        return error_set(error, -ENOMEM, "out of memory while reading the stored state");
    disown_devices_without_leases(state);
    if (state->store.damaged)
        records_note_loss(state);
    return 0;
}
