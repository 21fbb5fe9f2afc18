#include "daemon/report/audit.h"

#include "daemon/loop/log.h"
#include "daemon/loop/wall_clock.h"
#include "daemon/policy/tenant_id.h"
#include "daemon/report/describe.h"
#include "daemon/report/describe_receipt.h"
#include "daemon/store/protobuf.h"

#include <inttypes.h>
#include <string.h>

/* Programs filter the journal by these: they never change. */
#define ID_GRANT "MESSAGE_ID=6f1c0b0e5a7d4c3e9b2f8d41a6c35e01"
#define ID_END "MESSAGE_ID=b84e27d3c1f94a6b8e5d03f7a29c4b02"
#define ID_REFUSAL "MESSAGE_ID=2d9a5f68e0b34d17a4c6f1b83e7d9503"
#define ID_CLEAN "MESSAGE_ID=e3705c9b4f2d48a1b96e7a0c5d18f304"
#define ID_JOIN "MESSAGE_ID=5c8e21f7a9d04b63b1e74d2f86a0c912"
#define ID_QUARANTINE "MESSAGE_ID=91bd46a07c3e4f5d82a9e6b14c0f7d05"
#define ID_DRAIN "MESSAGE_ID=4c7e19b2d8a34f60b5e3a97d1f28c606"

enum {
    FIELD_SIZE = 1024
};

static const char *const cause_names[] = {
    [END_EXITED] = "exited",           [END_RELEASED] = "released",   [END_EXPIRED] = "expired",
    [END_REVOKED] = "revoked",         [END_RECLAIMED] = "reclaimed", [END_GPU_LOST] = "gpu_lost",
    [END_WORKER_LOST] = "worker_lost", [END_REFUSED] = "refused",     [END_LOGGED_OUT] = "logged_out",
};

/* The history is trimmed by uid, so a user's subordinate ones must not each have a share of it. */
static uid_t history_uid(const struct tenant *tenant)
{
    return tenant->owner == CONTAINED_ROOT ? 0 : tenant->owner ? tenant->owner : tenant_id_uid(tenant->id);
}

/* For an entry that has no lease to take them from. A pod's name that was cut to fit the tenant's is left out. */
static void take_pod_names(struct history_entry *entry, const struct tenant *tenant)
{
    size_t length = strcspn(tenant->name, "/");

    entry->uid = -1;
    TEXT_FORMAT(entry->kube_namespace, "%.*s", (int)length, tenant->name);
    if (tenant->name[length] && strlen(tenant->name) < sizeof(tenant->name) - 1)
        entry->pod = tenant->name + length + 1;
}

static struct history_entry entry_about(enum history_event event, const struct tenant *tenant, uint64_t lease_id)
{
    struct history_entry entry = {.event = event,
                                  .lease = lease_id,
                                  .uid = !lease_id || (tenant->id & TENANT_SERVICE) ? -1 : (int64_t)history_uid(tenant),
                                  .user = tenant->name,
                                  .kind = "",
                                  .note = "",
                                  .result = "",
                                  .reason = ""};

    if (tenant->owner == POD_OWNER)
        take_pod_names(&entry, tenant);
    return entry;
}

static struct history_entry lease_entry(const struct state *state, enum history_event event, const struct lease *lease)
{
    struct history_entry entry = entry_about(event, &lease->model.request.tenant, lease->model.id);

    entry.since_ms = lease->began_at;
    entry.held_ms = state->policy.now - lease->model.since;
    entry.inside = lease->model.outer_id;
    entry.kind = lease_kind_of(lease)->name;
    entry.note = lease->note;
    entry.command = lease->command;
    entry.exited = lease->exit_status >= 0;
    entry.exit_status = lease->exit_status;
    if (lease->pods) {
        entry.pod = lease->pods->first_name;
        entry.claim = lease->pods->claim;
    }
    return entry;
}

static void to_history(struct reporter *reporter, struct history_entry entry, const struct device_set *devices,
                       const Wire__Receipt *receipt)
{
    const struct state *state = reporter->state;
    struct history_gpu gpus[DEVICE_SLOTS];
    struct account_name account = describe_account(entry.kube_namespace);

    FOR_EACH_DEVICE(slot, devices) {
        const struct device_facts *facts = &state->policy.devices[slot].facts;
        const struct gpu_slot *gpu = &state->gpus[gpu_slot_of(slot)];
        const ProtobufCMessage *own = NULL;
        for (size_t i = 0; receipt && !own && i < receipt->n_gpus; i++)
            if (strcmp(receipt->gpus[i]->id, facts->id) == 0)
                own = &receipt->gpus[i]->base;
        gpus[entry.gpu_count++] =
            (struct history_gpu){facts->id, gpu->pci, facts->partitioned ? (int)(slot % PARTITIONS_PER_GPU) : -1,
                                 gpu->probed ? gpu->probed->partition_count : 0, own};
    }
    entry.gpus = gpus;
    if (entry.kube_namespace[0])
        entry.user = account.text;
    entry.time_ms = wall_time(state->policy.now);
    entry.uptime_ms = state->policy.now;
    history_feed_append(&reporter->history, &entry, state->store.boot_id, state->config.history_bytes);
}

static void add_field(char field[FIELD_SIZE], const char ***end, const char *name, const char *value)
{
    if (!value || !value[0])
        return;
    text_format(field, FIELD_SIZE, "GPUVALET_%s=%s", name, value);
    *(*end)++ = field;
}

static void to_journal(const struct state *state, int priority, const char *id, const struct history_entry *entry,
                       const struct device_set *devices, const char *message)
{
    enum {
        FIELDS = 12
    };
    char texts[FIELDS][FIELD_SIZE];
    const char *fields[FIELDS + 2] = {id};
    const char **end = fields + 1;
    struct account_name account = describe_account(entry->kube_namespace);
    char lease[24] = "";
    char uid[24] = "";
    char ids[FIELD_SIZE / 2] = "";
    char addresses[FIELD_SIZE - 32] = "";

    if (entry->lease)
        TEXT_FORMAT(lease, "%" PRIu64, entry->lease);
    if (entry->uid >= 0)
        TEXT_FORMAT(uid, "%" PRId64, entry->uid);
    FOR_EACH_DEVICE(slot, devices) {
        const char *pci = state->gpus[gpu_slot_of(slot)].pci;
        TEXT_APPEND(ids, "%s%s", ids[0] ? "," : "", state->policy.devices[slot].facts.id);
        if (!strstr(addresses, pci))
            TEXT_APPEND(addresses, "%s%s", addresses[0] ? "," : "", pci);
    }
    const char *const values[FIELDS][2] = {
        {"LEASE", lease},
        {"UID", uid},
        {"USER", entry->kube_namespace[0] ? account.text : entry->user},
        {"GPU", ids},
        {"PCI", addresses},
        {"KIND", entry->kind},
        {"NOTE", entry->note},
        {"RESULT", entry->result},
        {"REASON", entry->reason},
        {"NAMESPACE", entry->kube_namespace},
        {"POD", entry->pod},
        {"CLAIM", entry->claim},
    };
    for (size_t i = 0; i < FIELDS; i++)
        add_field(texts[i], &end, values[i][0], values[i][1]);
    log_fields(priority, fields, "%s", message);
}

void audit_grant(struct reporter *reporter, const struct lease *lease)
{
    const struct state *state = reporter->state;
    const struct policy_lease *model = &lease->model;
    struct history_entry entry = lease_entry(state, HISTORY_GRANT, lease);
    char message[FIELD_SIZE];

    devices_describe(&state->policy, &model->devices, message, sizeof(message) / 2);
    TEXT_APPEND(message, " leased to %s (lease %" PRIu64 ", %s)", entry.user, model->id, entry.kind);
    FOR_EACH_DEVICE(slot, &model->devices)
        reporter->counters.devices[slot].grants++;
    to_journal(state, LOG_INFO, ID_GRANT, &entry, &model->devices, message);

    struct arena arena = ARENA(DESCRIPTION_BYTES_MAX);
    const Wire__Receipt *receipt = describe_receipt(&arena, state, lease);
    to_history(reporter, entry, &model->devices, arena.exhausted ? NULL : receipt);
    arena_free(&arena);
}

void audit_join(struct reporter *reporter, const struct lease *lease, const struct pod *pod)
{
    const struct policy_lease *model = &lease->model;
    struct history_entry entry = lease_entry(reporter->state, HISTORY_JOIN, lease);
    char message[FIELD_SIZE];

    entry.pod = pod->name;
    TEXT_FORMAT(message, "pod %s/%s joined claim %s (lease %" PRIu64 ")", lease->pods->kube_namespace, pod->name,
                lease->pods->claim, model->id);
    to_journal(reporter->state, LOG_INFO, ID_JOIN, &entry, &model->devices, message);
    to_history(reporter, entry, &model->devices, NULL);
}

/* Refusals cost their asker nothing, and must not use up the journal's rate limit, which the other entries need. */
static bool may_log_refusal(uint64_t now)
{
    enum {
        BURST = 100,
        PERIOD_MS = 10000
    };
    static uint64_t period_end;
    static unsigned count;

    if (now >= period_end) {
        period_end = now + PERIOD_MS;
        count = 0;
    }
    if (++count == BURST + 1)
        log_message(LOG_WARNING, "more than %d refusals in %d seconds: the rest go unlogged", BURST, PERIOD_MS / 1000);
    return count <= BURST;
}

void audit_refusal(struct reporter *reporter, const struct lease *lease, const struct refusal *refusal)
{
    const struct state *state = reporter->state;
    struct history_entry entry = lease_entry(state, HISTORY_END, lease);
    char message[FIELD_SIZE];

    entry.result = cause_names[END_REFUSED];
    entry.reason = refusal->text;
    reporter->counters.refusals[refusal->kind % REFUSAL_KINDS]++;
    TEXT_FORMAT(message, "no lease for %s: %s", entry.user, entry.reason);
    if (may_log_refusal(state->policy.now))
        to_journal(state, LOG_INFO, ID_REFUSAL, &entry, &lease->model.request.named, message);
}

void audit_end(struct reporter *reporter, const struct lease *lease)
{
    const struct state *state = reporter->state;
    const struct policy_lease *model = &lease->model;
    struct history_entry entry = lease_entry(state, HISTORY_END, lease);
    char message[FIELD_SIZE];

    if (model->cause == END_REFUSED)
        audit_refusal(reporter, lease, &model->ending);
    if (!model->was_active)
        return;
    entry.result = cause_names[model->cause];
    entry.reason = model->ending.text;
    entry.has_used_ms = lease->used_ms != NEVER;
    entry.used_ms = lease->used_ms;
    devices_describe(&state->policy, &model->devices, message, sizeof(message) / 4);
    TEXT_APPEND(message, " no longer leased to %s (lease %" PRIu64 "): %s", entry.user, model->id, entry.reason);
    to_journal(state, LOG_INFO, ID_END, &entry, &model->devices, message);
    to_history(reporter, entry, &model->devices, NULL);
}

void audit_exit(struct reporter *reporter, const struct lease *lease)
{
    struct history_entry entry = entry_about(HISTORY_EXIT, &lease->model.request.tenant, lease->model.id);

    entry.exited = true;
    entry.exit_status = lease->exit_status;
    to_history(reporter, entry, &(struct device_set){0}, NULL);
}

static void audit_device(struct reporter *reporter, const struct device *device, int priority, const char *id,
                         struct history_entry entry, const char *message)
{
    const struct state *state = reporter->state;
    struct device_set devices = {0};

    device_set_add(&devices, device->slot);
    to_journal(state, priority, id, &entry, &devices, message);
    to_history(reporter, entry, &devices, NULL);
}

void audit_clean(struct reporter *reporter, const struct device *device, bool cleaned)
{
    const struct policy_device *model = device->model;
    struct history_entry entry = entry_about(HISTORY_CLEAN, &model->last_tenant, model->last_lease_id);
    bool scrubs = model->facts.cleaning == CLEANING_SCRUB;
    const char *done = scrubs ? "cleaned by the scrub shader" : "cleaned by the kernel's cleaner shader";
    char reason[REASON_SIZE] = "";
    char message[FIELD_SIZE];

    entry.result = cleaned ? (scrubs ? "scrub" : "firmware") : model->facts.clean == CLEAN_OFF ? "off" : "none";
    if (!cleaned)
        TEXT_FORMAT(reason, "%s",
                    model->facts.clean == CLEAN_OFF ? "it has Clean=off" : device_uncleaned_reason(device));
    else if (device->residents)
        TEXT_FORMAT(reason, "%u other process%s still had it open", device->residents,
                    device->residents == 1 ? "" : "es");
    entry.reason = reason;
    TEXT_FORMAT(message, "GPU %s was %s%s%s", model->facts.id, cleaned ? done : "not cleaned", reason[0] ? ": " : "",
                reason);
    counters_add_clean(&reporter->counters, device->slot, entry.result);
    audit_device(reporter, device, LOG_INFO, ID_CLEAN, entry, message);
}

static void audit_spell(struct reporter *reporter, const struct device *device, enum history_event event,
                        const char *result, const char *reason)
{
    const struct spell *spell = &device->spell;
    struct tenant driver = spell_tenant(spell);
    struct history_entry entry = entry_about(event, &driver, spell->id);
    char message[FIELD_SIZE];

    entry.since_ms = spell->began_at;
    entry.held_ms = reporter->state->policy.now - spell->since;
    entry.kind = "driver";
    entry.result = result;
    entry.reason = reason;
    if (event == HISTORY_GRANT)
        TEXT_FORMAT(message, "GPU %s has gone to the %s driver with no lease", device->model->facts.id, spell->driver);
    else
        TEXT_FORMAT(message, "GPU %s is no longer booked to %s: %s", device->model->facts.id, spell->driver, reason);
    audit_device(reporter, device, LOG_NOTICE, event == HISTORY_GRANT ? ID_GRANT : ID_END, entry, message);
}

void audit_spell_began(struct reporter *reporter, const struct device *device)
{
    audit_spell(reporter, device, HISTORY_GRANT, "", "");
}

void audit_spell_ended(struct reporter *reporter, const struct device *device)
{
    if (!device->gpu->probed)
        audit_spell(reporter, device, HISTORY_END, cause_names[END_GPU_LOST], "the kernel no longer lists the GPU");
    else
        audit_spell(reporter, device, HISTORY_END, cause_names[END_RELEASED],
                    device->gpu->probed->usable ? "amdgpu has the GPU again" : "a VM has leased the GPU");
}

void audit_quarantine(struct reporter *reporter, const struct device *device)
{
    const struct policy_device *model = device->model;
    struct history_entry entry = entry_about(HISTORY_QUARANTINE, &model->last_tenant, model->last_lease_id);
    char message[FIELD_SIZE];

    entry.reason = model->reason;
    TEXT_FORMAT(message, "GPU %s is quarantined: %s", model->facts.id, model->reason);
    reporter->counters.devices[device->slot].quarantines++;
    audit_device(reporter, device, LOG_ERR, ID_QUARANTINE, entry, message);
}

void audit_drain(struct reporter *reporter, const struct device *device, const char *fault)
{
    const struct policy_device *model = device->model;
    struct history_entry entry = entry_about(HISTORY_DRAIN, &model->last_tenant, model->last_lease_id);
    const char *serial = device->gpu->probed->serial;
    char message[FIELD_SIZE];

    entry.reason = fault;
    TEXT_FORMAT(message, "GPU %s is drained for %s%s%s", model->facts.id, fault,
                serial[0] ? "; its serial number is " : "", serial);
    audit_device(reporter, device, LOG_ERR, ID_DRAIN, entry, message);
}
