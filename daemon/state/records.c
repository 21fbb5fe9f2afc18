#include "daemon/state/records.h"

#include "common/base/command_line.h"
#include "daemon/host/process/pidref.h"
#include "daemon/store/protobuf.h"
#include "daemon/store/state.pb-c.h"

#include <errno.h>
#include <sys/param.h>

static int write_record(struct state *state, unsigned *number, Stored__Record *record)
{
    uint8_t payload[STORE_PAYLOAD_MAX];

    record->next_lease_id = state->next_lease_id;
    record->has_boottime = record->boottime = true;
    record->has_log_position = state->log_position != 0;
    record->log_position = state->log_position;
    if (stored__record__get_packed_size(record) > sizeof(payload))
        return -EMSGSIZE;
    return store_write(&state->store, number, payload, stored__record__pack(record, payload));
}

static Stored__Anchor stored_pidref(const struct pidref *pidref)
{
    Stored__Anchor stored = STORED__ANCHOR__INIT;

    stored.pid = pidref->pid;
    stored.identity = pidref->identity;
    return stored;
}

static Stored__Proof stored_verification(struct verification *verification)
{
    Stored__Proof stored = STORED__PROOF__INIT;

    stored.subject = verification->subject;
    stored.verdict = verification->report.result;
    stored.detail = verification->report.detail;
    stored.runs = verification->runs;
    stored.control_lds = verification->report.control.lds;
    stored.control_vectors = verification->report.control.vectors;
    stored.control_scalars = verification->report.control.scalars;
    WIRE_SET(&stored, canary_version, CANARY_VERSION);
    WIRE_SET(&stored, control_vram, verification->report.marks_control.vram);
    WIRE_SET(&stored, control_gds, verification->report.marks_control.gds);
    WIRE_SET(&stored, verified_at, verification->verified_at);
    WIRE_SET(&stored, stale, verification->stale);
    WIRE_SET(&stored, switch_cleans, verification->switch_cleans);
    WIRE_SET(&stored, allocation, verification->allocation);
    WIRE_SET(&stored, handles, verification->handles);
    return stored;
}

static Stored__Wipe stored_wipe(const struct wipe_record *record)
{
    Stored__Wipe stored = STORED__WIPE__INIT;

    stored.wiped = record->wipe.wiped;
    stored.reserved = record->wipe.reserved;
    stored.unwiped = record->wipe.unwiped;
    stored.total = record->wipe.total;
    stored.gds = record->wipe.gds;
    stored.took_ms = record->wipe.took_ms;
    stored.stranded = record->stranded;
    stored.ended_at = record->ended_at;
    return stored;
}

static Stored__Receipt stored_receipt(const struct receipt *receipt, Stored__Wipe *wipe)
{
    Stored__Receipt stored = STORED__RECEIPT__INIT;

    stored.cleaning = receipt->cleaning;
    stored.cleaning_off = receipt->cleaning_off;
    stored.left_at = receipt->left_at;
    stored.cleaned_at = receipt->cleaned_at;
    stored.verified_at = receipt->verified_at;
    stored.wipe = wipe;
    stored.vram_own = receipt->vram_own;
    stored.shortfalls = receipt->shortfalls;
    return stored;
}

static Stored__Spell stored_spell(struct spell *spell)
{
    Stored__Spell stored = STORED__SPELL__INIT;

    stored.id = spell->id;
    stored.since = spell->since;
    stored.began_at = spell->began_at;
    stored.driver = spell->driver;
    return stored;
}

int record_device(struct state *state, struct device *device)
{
    struct policy_device *model = device->model;
    unsigned slot = device_slot(&state->policy, model);
    struct gpu_slot *gpu = &state->gpus[gpu_slot_of(slot)];
    Stored__Record record = STORED__RECORD__INIT;
    Stored__Unit stored = STORED__UNIT__INIT;
    Stored__Proof verification = stored_verification(&gpu->verification);
    Stored__Wipe last_wipe = stored_wipe(&gpu->last_wipe);
    Stored__Wipe receipt_wipe = stored_wipe(&device->receipt.wipe);
    Stored__Receipt receipt = stored_receipt(&device->receipt, &receipt_wipe);
    Stored__Spell spell = stored_spell(&device->spell);

    stored.slot = slot;
    stored.pci = gpu->pci;
    stored.instance = device->instance;
    stored.seen_usable = gpu->seen_usable;
    stored.display = gpu->display;
    stored.step = model->step;
    stored.since = model->since;
    stored.reason = model->reason;
    /* The next daemon may fence it. */
    stored.residue = device_is_fenced(&state->policy, model) ? model->dirty_state : DIRTY_UNKNOWN;
    stored.last_tenant = model->last_tenant.id;
    stored.has_last_tenant_owner = model->last_tenant.owner != 0;
    stored.last_tenant_owner = model->last_tenant.owner;
    stored.last_tenant_name = model->last_tenant.name;
    stored.last_lease = model->last_lease_id;
    stored.departing = model->awaiting_release;
    stored.drained = model->drained;
    stored.drain_reason = model->drain_reason;
    stored.isolation_by_hand = model->isolation_by_hand;
    /* Stored before isolation is turned on, or the next daemon would take that for an admin's and leave it on. */
    stored.isolated_by_us =
        model->isolated_by_us || (!model->isolated && device_isolation_target(&state->policy, model) == TARGET_ON);
    stored.clean_mark = device->exempt_opens_at_clean;
    stored.newest_client = device->newest_client;
    stored.reported_lease = device->reported_lease_id;
    stored.has_before_scrub = stored.has_doubted = true;
    stored.before_scrub = model->before_scrub;
    stored.doubted = device->model->canary_failed;
    stored.has_used_natively = stored.used_natively = model->used_natively;
    stored.has_tenants_mixed = stored.tenants_mixed = model->tenants_mixed;
    stored.has_slicing = model->slices.rule != SLICING_OFF;
    stored.slicing = model->slices.rule;
    stored.proof = &verification;
    WIRE_SET(&stored, vram, device_is_fenced(&state->policy, model) ? model->vram : DIRTY_UNKNOWN);
    WIRE_SET(&stored, left_at, model->left_at);
    WIRE_SET(&stored, cleaned_at, device->cleaned_at);
    WIRE_SET(&stored, wipe_mark, gpu->exempt_opens_at_wipe);
    stored.has_was_reset = stored.was_reset = device->was_reset;
    stored.wipe = gpu->last_wipe.ended_at ? &last_wipe : NULL;
    stored.receipt = device->receipt.taken ? &receipt : NULL;
    stored.has_absence = model->absence != ABSENCE_NONE;
    stored.absence = model->absence;
    stored.spell = device->spell.id ? &spell : NULL;
    record.unit = &stored;
    return write_record(state, &device->record, &record);
}

static void store_request(struct request *request, Stored__Lease *stored)
{
    stored->kind = request->kind;
    stored->tenant = request->tenant.id;
    stored->tenant_name = request->tenant.name;
    stored->count = request->count;
    stored->named = (ProtobufCBinaryData){sizeof(request->named), (uint8_t *)&request->named};
    stored->min_vram_bytes = request->min_vram_bytes;
    stored->target = request->target[0] ? request->target : NULL;
    stored->has_shared_memory = stored->shared_memory = request->shared_memory;
    stored->has_shared = stored->shared = request->shared;
    stored->give_up_at = request->give_up_at;
    stored->impatient = request->impatient;
    stored->duration = request->duration;
    stored->requested_power = request->power_level;
    stored->has_ends_at = request->ends_at != 0;
    stored->ends_at = request->ends_at;
    stored->has_booked_from = request->booked;
    stored->booked_from = request->starts_at;
    stored->has_movable = stored->movable = request->movable;
    stored->has_parent = request->parent_id != 0;
    stored->parent = request->parent_id;
}

static void store_lease(struct policy_lease *lease, Stored__Lease *stored)
{
    store_request(&lease->request, stored);
    stored->id = lease->id;
    stored->state = lease->state;
    stored->units = (ProtobufCBinaryData){sizeof(lease->devices), (uint8_t *)&lease->devices};
    stored->outer = lease->outer_id;
    stored->since = lease->since;
    stored->expires_at = lease->expires_at;
    stored->was_active = lease->was_active;
    stored->expiry_warned = lease->expiry_warned;
    stored->closing = lease->closing;
    stored->has_adopts = stored->adopts = lease->adopts;
    stored->has_vm_started = stored->vm_started = lease->vm_started;
    stored->has_taken_up = stored->taken_up = lease->booking.taken_up;
    stored->has_cut_by = stored->has_full_expiry = lease->booking.cut_by != 0;
    stored->cut_by = lease->booking.cut_by;
    stored->full_expiry = lease->booking.full_expiry;
    stored->idle_since = lease->idle_since;
    stored->cause = lease->cause;
    stored->refusal = lease->ending.kind;
    stored->reason = lease->ending.text;
    stored->power = lease->power_level;
    stored->has_promotion = lease->promotion != 0;
    stored->promotion = lease->promotion;
    stored->has_told_wanted = stored->told_wanted = lease->told_wanted;
    stored->has_backfill_ends_by = lease->backfill.ends_by != 0;
    stored->backfill_ends_by = lease->backfill.ends_by;
    stored->has_power_lapsed = stored->power_lapsed = lease->power_lapsed || lease->relocking;
}

/* The whole command fits unless the user has about a hundred groups and the lease a long note. */
static struct command_line command_that_fits(const char *command, const Stored__Lease *rest)
{
    enum {
        FRAMING = 48 /* the Record's own fields, and the command's tag and length */
    };
    size_t used = MIN(stored__lease__get_packed_size(rest) + FRAMING, STORE_PAYLOAD_MAX);

    return command_line_cut(command ? command : "", MIN(STORE_PAYLOAD_MAX - used, COMMAND_LINE_MAX));
}

int record_lease(struct state *state, struct lease *lease)
{
    Stored__Record record = STORED__RECORD__INIT;
    Stored__Lease stored = STORED__LEASE__INIT;
    Stored__Anchor client = stored_pidref(&lease->client.pidref);
    Stored__Anchor worker = stored_pidref(&lease->worker.pidref);
    Stored__Anchor keeper = stored_pidref(&lease->power_keeper.pidref);

    store_lease(&lease->model, &stored);
    stored.uid = lease->who.uid;
    stored.has_owner = lease->who.owner != 0;
    stored.owner = lease->who.owner;
    stored.has_chose_groups = stored.chose_groups = lease->who.chose_groups;
    stored.has_contained = stored.contained = lease->who.contained;
    stored.has_stranger = stored.stranger = lease->who.stranger;
    stored.n_groups = lease->who.group_count < GROUPS_KEPT ? lease->who.group_count : GROUPS_KEPT;
    stored.groups = (uint32_t *)lease->who.groups;
    stored.token = (ProtobufCBinaryData){sizeof(lease->token), lease->token};
    stored.note = lease->note;
    stored.began_at = lease->began_at;
    stored.has_used_ms = lease->used_ms != NEVER;
    stored.used_ms = lease->used_ms;
    stored.cgroup = lease->cgroup_id;
    stored.has_key = lease->key != 0;
    stored.key = lease->key;
    stored.has_job = lease->job_id != 0;
    stored.job = lease->job_id;
    stored.has_joined_others = stored.joined_others = lease->joined_others;
    stored.anchor = &client;
    stored.worker = &worker;
    stored.has_socket_unsent = stored.socket_unsent =
        (lease->worker_socket >= 0 && !lease->restarting_worker) || lease->socket_lost;
    stored.has_restarting_worker = stored.restarting_worker = lease->restarting_worker;
    stored.power_keeper = &keeper;
    stored.power_level = lease->power.level;
    stored.power_applied = lease->power.applied;
    stored.kernel_lock = lease->power.kernel_lock;
    if (lease->pods) {
        stored.kube_namespace = lease->pods->kube_namespace;
        stored.pod_name = lease->pods->first_name;
        stored.claim = lease->pods->claim;
    }

    struct command_line command = command_that_fits(lease->command, &stored);
    stored.command = lease->command ? command.text : NULL;
    record.lease = &stored;
    return write_record(state, &lease->record, &record);
}

int record_pod(struct state *state, const struct lease *lease, struct pod *pod)
{
    Stored__Record record = STORED__RECORD__INIT;
    Stored__Pod stored = STORED__POD__INIT;

    stored.lease = lease->model.id;
    stored.cgroup = pod->cgroup_id;
    stored.name = pod->name;
    stored.announced = pod->announced;
    record.pod = &stored;
    return write_record(state, &pod->record, &record);
}

int record_login(struct state *state, struct login *login)
{
    Stored__Record record = STORED__RECORD__INIT;
    Stored__Session stored = STORED__SESSION__INIT;
    Stored__Anchor leader = stored_pidref(&login->leader.pidref);

    stored.uid = login->uid;
    stored.anchor = &leader;
    record.session = &stored;
    return write_record(state, &login->record, &record);
}

int record_ending(struct state *state, struct ending *ending)
{
    Stored__Record record = STORED__RECORD__INIT;
    Stored__Ending stored = STORED__ENDING__INIT;

    stored.uid = ending->uid;
    stored.lease = ending->lease_id;
    stored.kind = ending->kind;
    stored.ended_at = ending->ended_at;
    stored.gpus = ending->gpus;
    stored.note = ending->note;
    stored.reason = ending->reason;
    record.ending = &stored;
    return write_record(state, &ending->record, &record);
}

int record_exempt_cgroups(struct state *state, struct exempt_cgroups *cgroups)
{
    Stored__Record record = STORED__RECORD__INIT;
    Stored__ExemptCgroups stored = STORED__EXEMPT_CGROUPS__INIT;

    stored.n_ids = cgroups->count;
    stored.ids = cgroups->ids;
    record.exempt_cgroups = &stored;
    return write_record(state, &cgroups->record, &record);
}

void record_drop(struct state *state, unsigned *record)
{
    Stored__Record spare = STORED__RECORD__INIT;

    if (*record && write_record(state, record, &spare) == 0)
        store_recycle(&state->store, *record);
    *record = 0;
}
