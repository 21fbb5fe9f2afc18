/* Takes up what an earlier daemon stored. What cannot be read makes GPUs dirty, and ends nobody's processes. */
#include "common/base/clock.h"
#include "daemon/state/records.h"

#include "common/base/scope.h"
#include "daemon/providers/login.h"
#include "daemon/state/device.h"
#include "daemon/state/lease.h"
#include "daemon/store/state.pb-c.h"

#include <string.h>

static struct pidref pidref_from(const Stored__Anchor *stored)
{
    return (struct pidref){stored->pid, stored->identity};
}

/* Each of a GPU's devices has a copy, and a kill may have come between their writes. */
static void load_proof(const Stored__Proof *stored, struct proof *proof)
{
    if (!stored || stored->verdict > VERDICT_NO_SCRUB || stored->runs < proof->runs)
        return;
    TEXT_FORMAT(proof->subject, "%s", stored->subject);
    proof->stale = stored->stale || (proof->stale && stored->runs == proof->runs);
    proof->runs = stored->runs;
    proof->verified_at = stored->verified_at;
    proof->switch_cleans = stored->switch_cleans;
    proof->allocation =
        stored->allocation <= ALLOCATION_LEAKS ? (enum allocation)stored->allocation : ALLOCATION_UNKNOWN;
    proof->handles = stored->handles <= HANDLES_FAULTY ? (enum handles)stored->handles : HANDLES_UNKNOWN;
    /* Of what an older canary said, only that it survived still holds. */
    if (stored->canary_version < CANARY_VERSION && stored->verdict != VERDICT_SURVIVED) {
        proof->finding = (struct finding){0};
        return;
    }
    proof->finding.verdict = (enum verdict)stored->verdict;
    TEXT_FORMAT(proof->finding.detail, "%s", stored->detail);
    proof->finding.control = (struct scrub_counts){
        .lds = stored->control_lds, .vectors = stored->control_vectors, .scalars = stored->control_scalars};
    proof->finding.marks_control = (struct marks_found){stored->control_vram, stored->control_gds};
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

static void load_cleans(const Stored__Unit *stored, struct station *station, struct gpu_slot *gpu)
{
    const Stored__Receipt *receipt = stored->receipt;

    station->device->vram = (enum dirty_state)stored->vram;
    station->device->left_at = stored->left_at;
    station->cleaned_at = stored->cleaned_at;
    station->was_reset = stored->was_reset;
    if (stored->wipe && stored->wipe->ended_at > gpu->last_wipe.ended_at) {
        gpu->last_wipe = wipe_from(stored->wipe);
        gpu->wipe_mark = stored->wipe_mark;
    }
    if (receipt && receipt->cleaning <= CLEANING_FIRMWARE)
        station->receipt = (struct receipt){.taken = true,
                                            .cleaning = (enum cleaning_level)receipt->cleaning,
                                            .cleaning_off = receipt->cleaning_off,
                                            .left_at = receipt->left_at,
                                            .cleaned_at = receipt->cleaned_at,
                                            .verified_at = receipt->verified_at,
                                            .wipe = wipe_from(receipt->wipe),
                                            .vram_own = receipt->vram_own,
                                            .shortfalls = receipt->shortfalls};
}

static int load_device(struct server *server, const Stored__Unit *stored, unsigned number)
{
    if (stored->slot >= DEVICE_SLOTS || server->stations[stored->slot] || stored->step > STEP_FAILED ||
        stored->residue > DIRTY_TENANT || stored->before_scrub > DIRTY_TENANT || stored->vram > DIRTY_TENANT ||
        stored->isolation_by_hand > ISOLATION_OFF || stored->slicing > SLICING_LIQUID)
        return -EBADMSG;
    struct gpu_slot *gpu = &server->slots[gpu_slot_of(stored->slot)];
    if (gpu->pci[0] && strcmp(gpu->pci, stored->pci) != 0)
        return -EBADMSG;
    struct station *station = station_get(server, stored->slot);
    if (!station)
        return -ENOMEM;
    TEXT_FORMAT(gpu->pci, "%s", stored->pci);
    gpu->seen_usable |= stored->seen_usable != 0;
    gpu->display |= stored->display != 0;
    load_proof(stored->proof, &gpu->proof);
    load_cleans(stored, station, gpu);
    station->device->canary_failed = stored->doubted;
    station->record = number;
    station->instance = stored->instance;
    station->clean_mark = stored->clean_mark;
    station->newest_client = stored->newest_client;
    station->reported_lease_id = stored->reported_lease;

    struct policy_device *device = station->device;
    device->step = (enum device_step)stored->step;
    device->since = stored->since;
    TEXT_FORMAT(device->reason, "%s", stored->reason);
    device->dirty_state = (enum dirty_state)stored->residue;
    device->before_scrub = stored->has_before_scrub ? (enum dirty_state)stored->before_scrub : DIRTY_NONE;
    device->last_tenant.id = stored->last_tenant;
    device->last_tenant.owner = stored->last_tenant_owner;
    TEXT_FORMAT(device->last_tenant.name, "%s", stored->last_tenant_name);
    device->last_lease_id = stored->last_lease;
    device->awaiting_release = stored->departing;
    device->drained = stored->drained;
    TEXT_FORMAT(device->drain_reason, "%s", stored->drain_reason);
    device->isolation_by_hand = (enum isolation_rule)stored->isolation_by_hand;
    device->isolated_by_us = stored->isolated_by_us;
    device->used_natively = stored->used_natively;
    device->tenants_mixed = stored->tenants_mixed;
    device->slices.rule = (enum slicing_rule)stored->slicing;
    return 0;
}

static void load_lease_fields(const Stored__Lease *stored, struct policy_lease *lease)
{
    struct request *request = &lease->request;

    request->tenant.id = stored->tenant;
    if (request->kind == LEASE_SERVICE)
        request->owner = stored->tenant;
    TEXT_FORMAT(request->tenant.name, "%s", stored->tenant_name);
    request->count = stored->count;
    memcpy(&request->named, stored->named.data, sizeof(request->named));
    request->min_vram_bytes = stored->min_vram_bytes;
    request->shared_memory = stored->shared_memory;
    request->shared = stored->shared;
    request->give_up_at = stored->give_up_at;
    request->impatient = stored->impatient;
    request->duration = stored->duration;
    request->power_level = stored->requested_power;

    lease->id = stored->id;
    lease->state = (enum lease_state)stored->state;
    memcpy(&lease->devices, stored->units.data, sizeof(lease->devices));
    lease->outer_id = stored->outer;
    lease->since = stored->since;
    lease->expires_at = stored->expires_at;
    lease->was_active = stored->was_active;
    lease->expiry_warned = stored->expiry_warned;
    lease->closing = stored->closing;
    lease->idle_since = stored->idle_since;
    lease->reclaim_at = NEVER;
    lease->cause = (enum end_cause)stored->cause;
    lease->ending.kind = (enum refusal_kind)stored->refusal;
    TEXT_FORMAT(lease->ending.text, "%s", stored->reason);
    lease->power_level = stored->power;
    lease->power_lapsed = stored->power_lapsed;
}

static int load_lease(struct server *server, const Stored__Lease *stored, unsigned number)
{
    if (stored->kind > LEASE_CONTAINER || stored->state > LEASE_ENDING || stored->cause > END_LOGGED_OUT ||
        stored->refusal > REFUSED_DENIED || stored->token.len != TOKEN_SIZE || stored->count == 0 ||
        stored->named.len != sizeof(struct device_set) || stored->units.len != sizeof(struct device_set) ||
        (unsigned)stored->power > POWER_PEAK || (unsigned)stored->requested_power > POWER_PEAK)
        return -EBADMSG;
    struct credentials who = {.uid = stored->uid,
                              .group_count = stored->n_groups,
                              .groups = stored->groups,
                              .owner = stored->owner,
                              .chose_groups = stored->chose_groups != 0,
                              .contained = stored->contained != 0,
                              .stranger = stored->stranger != 0};
    struct tenancy *tenancy = tenancy_new(server, (enum lease_kind)stored->kind, &who, stored->note);
    if (!tenancy)
        return -ENOMEM;
    load_lease_fields(stored, &tenancy->lease);
    tenancy->record = number;
    memcpy(tenancy->token, stored->token.data, TOKEN_SIZE);
    tenancy->began_at = stored->began_at;
    tenancy->cgroup_id = stored->cgroup;
    tenancy->key = stored->key;
    tenancy->joined_others = stored->joined_others;
    tenancy->client.pidref = pidref_from(stored->anchor);
    tenancy->worker.pidref = pidref_from(stored->worker);
    tenancy->socket_lost = stored->socket_unsent && stored->state == LEASE_ACTIVE;
    tenancy->power_keeper.pidref = pidref_from(stored->power_keeper);
    TEXT_FORMAT(tenancy->power.level, "%s", stored->power_level);
    TEXT_FORMAT(tenancy->power.applied, "%s", stored->power_applied);
    tenancy->power.kernel_lock = stored->kernel_lock;
    return 0;
}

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
static int load_record(struct server *server, unsigned number)
{
    uint8_t payload[STORE_PAYLOAD_MAX];
    struct arena arena = ARENA(64 * STORE_RECORD_SIZE);
    size_t size = store_read(&server->store, number, payload);
    Stored__Record *record = size ? arena_unpack(&arena, &stored__record__descriptor, payload, size) : NULL;
    int r = record ? 0 : -EBADMSG;

    if (record && !record->boottime)
        move_to_boottime(record);
    if (record && record->next_lease_id > server->next_lease_id)
        server->next_lease_id = record->next_lease_id;
    if (record && record->log_position > server->log_position)
        server->log_position = record->log_position;
    if (record && record->unit)
        r = load_device(server, record->unit, number);
    else if (record && record->lease)
        r = load_lease(server, record->lease, number);
    else if (record && record->session)
        r = session_restore(server, record->session->uid, pidref_from(record->session->anchor), number);
    if (r == 0)
        r = record->unit || record->lease || record->session;
    arena_free(&arena);
    return r;
}

static bool has_stations(const struct server *server, const struct device_set *devices)
{
    FOR_EACH_DEVICE(slot, devices)
        if (!server->stations[slot])
            return false;
    return true;
}

/* A slot number means nothing without the device's own record. Such a lease's processes show up as occupants. */
static void drop_leases_without_devices(struct server *server)
{
    for (struct tenancy *tenancy = TAILQ_FIRST(&server->tenancies), *next; tenancy; tenancy = next) {
        next = TAILQ_NEXT(tenancy, link);
        if (has_stations(server, &tenancy->lease.devices) && has_stations(server, &tenancy->lease.request.named))
            continue;
        server->store.damaged = true;
        record_drop(server, &tenancy->record);
        tenancy_free(tenancy);
    }
}

/* Also finds a file that was cut short between records. */
static void disown_devices_without_leases(struct server *server)
{
    struct device_set covered = {0};
    const struct tenancy *tenancy;

    TAILQ_FOREACH(tenancy, &server->tenancies, link)
        covered = device_set_either(&covered, &tenancy->lease.devices);
    for (unsigned slot = 0; slot < DEVICE_SLOTS; slot++) {
        struct policy_device *device = server->stations[slot] ? server->stations[slot]->device : NULL;
        if (device && device->step == STEP_LEASED && device->awaiting_release && !device_set_has(&covered, slot)) {
            device->awaiting_release = false;
            server->store.damaged = true;
        }
    }
}

/* An old job's cgroup and its client still go by its id. No host has made a lease for each millisecond since boot. */
void records_note_loss(struct server *server)
{
    server->store.damaged = true;
    if (server->next_lease_id < server->policy.now)
        server->next_lease_id = server->policy.now;
}

int records_load(struct server *server, struct error *error)
{
    server->next_lease_id = 1;
    for (unsigned number = 1; number < server->store.count; number++) {
        int r = load_record(server, number);
        unsigned unused = number;
        if (r == -ENOMEM)
            return error_set(error, r, "out of memory while reading the stored state");
        server->store.damaged |= r < 0;
        if (r < 0)
            record_drop(server, &unused);
        else if (r == 0)
            store_recycle(&server->store, number);
    }
    drop_leases_without_devices(server);
    disown_devices_without_leases(server);
    if (server->store.damaged)
        records_note_loss(server);
    return 0;
}

static int by_restore_order(const void *a, const void *b)
{
    uint64_t first = lease_restore_order(&(*(struct tenancy *const *)a)->lease);
    uint64_t second = lease_restore_order(&(*(struct tenancy *const *)b)->lease);

    return (first > second) - (first < second);
}

static int resume_tenancy(struct tenancy *tenancy, struct error *error)
{
    struct server *server = tenancy->server;
    struct policy_lease *lease = &tenancy->lease;
    struct refusal refusal;

    tenancy_set_limits(tenancy);
    if (!policy_restore_lease(&server->policy, lease))
        return error_set(error, -ENOMEM, "out of memory while taking up the stored leases");
    tenancy_watch_client(tenancy);
    /* A job begun without the gate has no cgroup to be given rights. */
    bool has_subject = lease_is_user_wide(lease) || tenancy->cgroup_id;
    if (lease->state != LEASE_ACTIVE)
        return tenancy->cgroup_id && server_has_gate(server) && (lease->was_active || !lease_is_external(lease))
                   ? gate_allow(&server->gate, gate_cgroup(tenancy->cgroup_id), GATE_RULE_CONFINED)
                   : 0;
    tenancy_watch_worker(tenancy);
    if (lease->timeslice.sliced)
        pacing_resume(tenancy);
    if (!has_subject && server_has_gate(server))
        tenancy_notice(
            tenancy,
            "this lease began with Enforce=no, so it keeps the GPU where that is open and can open it nowhere else");
    if (lease->power_level && tenancy->power.level[0] && lease->power_lapsed)
        policy_power_lapsed(&server->policy, lease);
    else if (lease->power_level && tenancy->power.level[0])
        tenancy_watch_power_keeper(tenancy);
    else if (lease->power_level) /* it was being taken or dropped */
        policy_set_power(&server->policy, lease, 0, &refusal);
    return has_subject ? tenancy_open_gate(tenancy, error) : 0;
}

int records_resume(struct server *server, struct error *error)
{
    AUTO_FREE struct tenancy **ordered = (struct tenancy **)calloc(server->tenancy_count + 1, sizeof(void *));
    struct tenancy *tenancy;
    size_t count = 0;
    int r = 0;

    error_set(error, -ENOMEM, "cannot take up the stored leases");
    if (!ordered)
        return -ENOMEM;
    TAILQ_FOREACH(tenancy, &server->tenancies, link)
        ordered[count++] = tenancy;
    qsort((void *)ordered, count, sizeof(void *), by_restore_order);
    for (size_t i = 0; r == 0 && i < count; i++)
        r = resume_tenancy(ordered[i], error);
    if (r == 0 && server_has_gate(server) && (r = gate_end_update(&server->gate, false)) < 0)
        error_set(error, r, "cannot remove stale rights from the gate: %m");
    return r;
}
