#include "daemon/state/records.h"

#include "daemon/providers/login.h"
#include "daemon/report/describe.h"
#include "daemon/state/device.h"
#include "daemon/state/lease.h"
#include "daemon/store/state.pb-c.h"

#include <errno.h>

static int write_record(struct server *server, unsigned *number, Stored__Record *record)
{
    uint8_t payload[STORE_PAYLOAD_MAX];

    record->next_lease_id = server->next_lease_id;
    record->has_boottime = record->boottime = true;
    record->has_log_position = server->log_position != 0;
    record->log_position = server->log_position;
    if (stored__record__get_packed_size(record) > sizeof(payload))
        return -EMSGSIZE;
    return store_write(&server->store, number, payload, stored__record__pack(record, payload));
}

static Stored__Anchor stored_pidref(const struct pidref *pidref)
{
    Stored__Anchor stored = STORED__ANCHOR__INIT;

    stored.pid = pidref->pid;
    stored.identity = pidref->identity;
    return stored;
}

static Stored__Proof stored_proof(struct proof *proof)
{
    Stored__Proof stored = STORED__PROOF__INIT;

    stored.subject = proof->subject;
    stored.verdict = proof->finding.verdict;
    stored.detail = proof->finding.detail;
    stored.runs = proof->runs;
    stored.control_lds = proof->finding.control.lds;
    stored.control_vectors = proof->finding.control.vectors;
    stored.control_scalars = proof->finding.control.scalars;
    WIRE_SET(&stored, canary_version, CANARY_VERSION);
    WIRE_SET(&stored, control_vram, proof->finding.marks_control.vram);
    WIRE_SET(&stored, control_gds, proof->finding.marks_control.gds);
    WIRE_SET(&stored, verified_at, proof->verified_at);
    WIRE_SET(&stored, stale, proof->stale);
    WIRE_SET(&stored, switch_cleans, proof->switch_cleans);
    WIRE_SET(&stored, allocation, proof->allocation);
    WIRE_SET(&stored, handles, proof->handles);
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

int record_station(struct station *station)
{
    struct server *server = station->server;
    struct policy_device *device = station->device;
    unsigned slot = device_slot(&server->policy, device);
    struct gpu_slot *gpu = &server->slots[gpu_slot_of(slot)];
    Stored__Record record = STORED__RECORD__INIT;
    Stored__Unit stored = STORED__UNIT__INIT;
    Stored__Proof proof = stored_proof(&gpu->proof);
    Stored__Wipe last_wipe = stored_wipe(&gpu->last_wipe);
    Stored__Wipe receipt_wipe = stored_wipe(&station->receipt.wipe);
    Stored__Receipt receipt = stored_receipt(&station->receipt, &receipt_wipe);

    stored.slot = slot;
    stored.pci = gpu->pci;
    stored.instance = station->instance;
    stored.seen_usable = gpu->seen_usable;
    stored.display = gpu->display;
    stored.step = device->step;
    stored.since = device->since;
    stored.reason = device->reason;
    /* The next daemon may fence it. */
    stored.residue = device_is_fenced(&server->policy, device) ? device->dirty_state : DIRTY_UNKNOWN;
    stored.last_tenant = device->last_tenant.id;
    stored.has_last_tenant_owner = device->last_tenant.owner != 0;
    stored.last_tenant_owner = device->last_tenant.owner;
    stored.last_tenant_name = device->last_tenant.name;
    stored.last_lease = device->last_lease_id;
    stored.departing = device->awaiting_release;
    stored.drained = device->drained;
    stored.drain_reason = device->drain_reason;
    stored.isolation_by_hand = device->isolation_by_hand;
    /* Ahead of the deed, or the next daemon would take it for an admin's and leave it on. */
    stored.isolated_by_us =
        device->isolated_by_us || (!device->isolated && device_isolation_wish(&server->policy, device) == WISH_ON);
    stored.clean_mark = station->clean_mark;
    stored.newest_client = station->newest_client;
    stored.reported_lease = station->reported_lease_id;
    stored.has_before_scrub = stored.has_doubted = true;
    stored.before_scrub = device->before_scrub;
    stored.doubted = station->device->canary_failed;
    stored.has_used_natively = stored.used_natively = device->used_natively;
    stored.has_tenants_mixed = stored.tenants_mixed = device->tenants_mixed;
    stored.has_slicing = device->slices.rule != SLICING_OFF;
    stored.slicing = device->slices.rule;
    stored.proof = &proof;
    WIRE_SET(&stored, vram, device_is_fenced(&server->policy, device) ? device->vram : DIRTY_UNKNOWN);
    WIRE_SET(&stored, left_at, device->left_at);
    WIRE_SET(&stored, cleaned_at, station->cleaned_at);
    WIRE_SET(&stored, wipe_mark, gpu->wipe_mark);
    stored.has_was_reset = stored.was_reset = station->was_reset;
    stored.wipe = gpu->last_wipe.ended_at ? &last_wipe : NULL;
    stored.receipt = station->receipt.taken ? &receipt : NULL;
    record.unit = &stored;
    return write_record(server, &station->record, &record);
}

static void store_request(struct request *request, Stored__Lease *stored)
{
    stored->kind = request->kind;
    stored->tenant = request->tenant.id;
    stored->tenant_name = request->tenant.name;
    stored->count = request->count;
    stored->named = (ProtobufCBinaryData){sizeof(request->named), (uint8_t *)&request->named};
    stored->min_vram_bytes = request->min_vram_bytes;
    stored->has_shared_memory = stored->shared_memory = request->shared_memory;
    stored->has_shared = stored->shared = request->shared;
    stored->give_up_at = request->give_up_at;
    stored->impatient = request->impatient;
    stored->duration = request->duration;
    stored->requested_power = request->power_level;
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
    stored->idle_since = lease->idle_since;
    stored->cause = lease->cause;
    stored->refusal = lease->ending.kind;
    stored->reason = lease->ending.text;
    stored->power = lease->power_level;
    stored->has_power_lapsed = stored->power_lapsed = lease->power_lapsed || lease->relocking;
}

int record_tenancy(struct tenancy *tenancy)
{
    Stored__Record record = STORED__RECORD__INIT;
    Stored__Lease stored = STORED__LEASE__INIT;
    Stored__Anchor client = stored_pidref(&tenancy->client.pidref);
    Stored__Anchor worker = stored_pidref(&tenancy->worker.pidref);
    Stored__Anchor keeper = stored_pidref(&tenancy->power_keeper.pidref);

    store_lease(&tenancy->lease, &stored);
    stored.uid = tenancy->who.uid;
    stored.has_owner = tenancy->who.owner != 0;
    stored.owner = tenancy->who.owner;
    stored.has_chose_groups = stored.chose_groups = tenancy->who.chose_groups;
    stored.has_contained = stored.contained = tenancy->who.contained;
    stored.has_stranger = stored.stranger = tenancy->who.stranger;
    stored.n_groups = tenancy->who.group_count < GROUPS_KEPT ? tenancy->who.group_count : GROUPS_KEPT;
    stored.groups = (uint32_t *)tenancy->who.groups;
    stored.token = (ProtobufCBinaryData){sizeof(tenancy->token), tenancy->token};
    stored.note = tenancy->note;
    stored.began_at = tenancy->began_at;
    stored.cgroup = tenancy->cgroup_id;
    stored.has_key = tenancy->key != 0;
    stored.key = tenancy->key;
    stored.has_joined_others = stored.joined_others = tenancy->joined_others;
    stored.anchor = &client;
    stored.worker = &worker;
    stored.has_socket_unsent = stored.socket_unsent = tenancy->worker_socket >= 0 || tenancy->socket_lost;
    stored.power_keeper = &keeper;
    stored.power_level = tenancy->power.level;
    stored.power_applied = tenancy->power.applied;
    stored.kernel_lock = tenancy->power.kernel_lock;
    record.lease = &stored;
    return write_record(tenancy->server, &tenancy->record, &record);
}

int record_session(struct server *server, struct session *session)
{
    Stored__Record record = STORED__RECORD__INIT;
    Stored__Session stored = STORED__SESSION__INIT;
    Stored__Anchor pidref = stored_pidref(&session->leader.pidref);

    stored.uid = session->uid;
    stored.anchor = &pidref;
    record.session = &stored;
    return write_record(server, &session->record, &record);
}

void record_drop(struct server *server, unsigned *record)
{
    Stored__Record spare = STORED__RECORD__INIT;

    if (*record && write_record(server, record, &spare) == 0)
        store_recycle(&server->store, *record);
    *record = 0;
}
