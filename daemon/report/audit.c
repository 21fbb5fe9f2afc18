#include "daemon/report/audit.h"

#include "daemon/loop/log.h"
#include "daemon/report/describe.h"
#include "daemon/report/history_feed.h"
#include "daemon/state/device.h"
#include "daemon/state/receipt.h"

#include <inttypes.h>
#include <string.h>

/* Programs filter the journal by these: they never change. */
#define ID_GRANT "MESSAGE_ID=6f1c0b0e5a7d4c3e9b2f8d41a6c35e01"
#define ID_END "MESSAGE_ID=b84e27d3c1f94a6b8e5d03f7a29c4b02"
#define ID_REFUSAL "MESSAGE_ID=2d9a5f68e0b34d17a4c6f1b83e7d9503"
#define ID_CLEAN "MESSAGE_ID=e3705c9b4f2d48a1b96e7a0c5d18f304"
#define ID_QUARANTINE "MESSAGE_ID=91bd46a07c3e4f5d82a9e6b14c0f7d05"

enum {
    FIELD_SIZE = 1024
};

static const char *const kind_names[] = {
    [LEASE_JOB] = "job",           [LEASE_PROCESS] = "process",
    [LEASE_BROKERED] = "brokered", [LEASE_RESERVATION] = "reservation",
    [LEASE_LOGIN] = "login",       [LEASE_SERVICE] = "service",
    [LEASE_BATCH] = "batch",       [LEASE_CONTAINER] = "container",
};

static const char *const cause_names[] = {
    [END_EXITED] = "exited",           [END_RELEASED] = "released",   [END_EXPIRED] = "expired",
    [END_REVOKED] = "revoked",         [END_RECLAIMED] = "reclaimed", [END_GPU_LOST] = "gpu_lost",
    [END_WORKER_LOST] = "worker_lost", [END_REFUSED] = "refused",     [END_LOGGED_OUT] = "logged_out",
};

/* The history is trimmed by uid, so a user's subordinate ones must not each have a share of it. */
static uid_t booked_uid(const struct tenant *tenant)
{
    return tenant->owner == CONTAINED_ROOT ? 0 : tenant->owner ? tenant->owner : tenant_uid(tenant);
}

static struct history_entry entry_about(enum history_event event, const struct tenant *tenant, uint64_t lease_id)
{
    return (struct history_entry){.event = event,
                                  .lease = lease_id,
                                  .uid = !lease_id || (tenant->id & TENANT_SERVICE) ? -1 : (int64_t)booked_uid(tenant),
                                  .user = tenant->name,
                                  .kind = "",
                                  .note = "",
                                  .result = "",
                                  .reason = ""};
}

static struct history_entry lease_entry(enum history_event event, const struct tenancy *tenancy)
{
    struct history_entry entry = entry_about(event, &tenancy->lease.request.tenant, tenancy->lease.id);

    entry.since_ms = tenancy->began_at;
    entry.held_ms = tenancy->server->policy.now - tenancy->lease.since;
    entry.inside = tenancy->lease.outer_id;
    entry.kind = kind_names[tenancy->lease.request.kind];
    entry.note = tenancy->note;
    return entry;
}

static void to_history(struct server *server, struct history_entry entry, const struct device_set *devices,
                       const Wire__Receipt *receipt)
{
    struct history_gpu gpus[DEVICE_SLOTS];

    FOR_EACH_DEVICE(slot, devices) {
        const struct device_facts *facts = &server->policy.devices[slot].facts;
        const struct gpu_slot *gpu = &server->slots[gpu_slot_of(slot)];
        const ProtobufCMessage *own = NULL;
        for (size_t i = 0; receipt && !own && i < receipt->n_gpus; i++)
            if (strcmp(receipt->gpus[i]->id, facts->id) == 0)
                own = &receipt->gpus[i]->base;
        gpus[entry.gpu_count++] =
            (struct history_gpu){facts->id, gpu->pci, facts->partitioned ? (int)(slot % PARTITIONS_PER_GPU) : -1,
                                 gpu->gpu ? gpu->gpu->partition_count : 0, own};
    }
    entry.gpus = gpus;
    entry.time_ms = wall_time(server->policy.now);
    entry.uptime_ms = server->policy.now;
    int r = server->history ? history_append(server->history, &entry) : 0;
    if (r < 0)
        log_message(LOG_ERR, "cannot write the history in %s: %s", server->options.history_directory, strerror(-r));
}

static void add_field(char field[FIELD_SIZE], const char ***end, const char *name, const char *value)
{
    if (!value[0])
        return;
    text_format(field, FIELD_SIZE, "GPUVALET_%s=%s", name, value);
    *(*end)++ = field;
}

static void to_journal(const struct server *server, int priority, const char *id, const struct history_entry *entry,
                       const struct device_set *devices, const char *message)
{
    enum {
        FIELDS = 9
    };
    char texts[FIELDS][FIELD_SIZE];
    const char *fields[FIELDS + 2] = {id};
    const char **end = fields + 1;
    char lease[24] = "";
    char uid[24] = "";
    char ids[FIELD_SIZE / 2] = "";
    char addresses[FIELD_SIZE - 32] = "";

    if (entry->lease)
        TEXT_FORMAT(lease, "%" PRIu64, entry->lease);
    if (entry->uid >= 0)
        TEXT_FORMAT(uid, "%" PRId64, entry->uid);
    FOR_EACH_DEVICE(slot, devices) {
        const char *pci = server->slots[gpu_slot_of(slot)].pci;
        TEXT_APPEND(ids, "%s%s", ids[0] ? "," : "", server->policy.devices[slot].facts.id);
        if (!strstr(addresses, pci))
            TEXT_APPEND(addresses, "%s%s", addresses[0] ? "," : "", pci);
    }
    const char *const values[FIELDS][2] = {
        {"LEASE", lease},          {"UID", uid},          {"USER", entry->user}, {"GPU", ids},
        {"PCI", addresses},        {"KIND", entry->kind}, {"NOTE", entry->note}, {"RESULT", entry->result},
        {"REASON", entry->reason},
    };
    for (size_t i = 0; i < FIELDS; i++)
        add_field(texts[i], &end, values[i][0], values[i][1]);
    log_fields(priority, fields, "%s", message);
}

void audit_grant(struct tenancy *tenancy)
{
    const struct policy_lease *lease = &tenancy->lease;
    struct history_entry entry = lease_entry(HISTORY_GRANT, tenancy);
    char message[FIELD_SIZE];

    devices_describe(&tenancy->server->policy, &lease->devices, message, sizeof(message) / 2);
    TEXT_APPEND(message, " leased to %s (lease %" PRIu64 ", %s)", entry.user, lease->id, entry.kind);
    FOR_EACH_DEVICE(slot, &lease->devices)
        tenancy->server->counters.devices[slot].grants++;
    to_journal(tenancy->server, LOG_INFO, ID_GRANT, &entry, &lease->devices, message);

    struct arena arena = ARENA(DESCRIPTION_BYTES_MAX);
    const Wire__Receipt *receipt = describe_receipt(&arena, tenancy);
    to_history(tenancy->server, entry, &lease->devices, arena.exhausted ? NULL : receipt);
    arena_free(&arena);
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

void audit_refusal(struct tenancy *tenancy, const struct refusal *refusal)
{
    struct history_entry entry = lease_entry(HISTORY_END, tenancy);
    char message[FIELD_SIZE];

    entry.result = cause_names[END_REFUSED];
    entry.reason = refusal->text;
    tenancy->server->counters.refusals[refusal->kind % REFUSAL_KINDS]++;
    TEXT_FORMAT(message, "no lease for %s: %s", entry.user, entry.reason);
    if (may_log_refusal(tenancy->server->policy.now))
        to_journal(tenancy->server, LOG_INFO, ID_REFUSAL, &entry, &tenancy->lease.request.named, message);
}

void audit_end(struct tenancy *tenancy)
{
    const struct policy_lease *lease = &tenancy->lease;
    struct history_entry entry = lease_entry(HISTORY_END, tenancy);
    char message[FIELD_SIZE];

    if (lease->cause == END_REFUSED)
        audit_refusal(tenancy, &lease->ending);
    if (!lease->was_active)
        return;
    entry.result = cause_names[lease->cause];
    entry.reason = lease->ending.text;
    devices_describe(&tenancy->server->policy, &lease->devices, message, sizeof(message) / 4);
    TEXT_APPEND(message, " no longer leased to %s (lease %" PRIu64 "): %s", entry.user, lease->id, entry.reason);
    to_journal(tenancy->server, LOG_INFO, ID_END, &entry, &lease->devices, message);
    to_history(tenancy->server, entry, &lease->devices, NULL);
}

static void audit_device(const struct station *station, int priority, const char *id, struct history_entry entry,
                         const char *message)
{
    struct device_set devices = {0};

    device_set_add(&devices, device_slot(&station->server->policy, station->device));
    to_journal(station->server, priority, id, &entry, &devices, message);
    to_history(station->server, entry, &devices, NULL);
}

void audit_clean(struct station *station, bool cleaned)
{
    const struct policy_device *device = station->device;
    struct history_entry entry = entry_about(HISTORY_CLEAN, &device->last_tenant, device->last_lease_id);
    bool scrubs = device->facts.cleaning == CLEANING_SCRUB;
    const char *done = scrubs ? "cleaned by the scrub shader" : "cleaned by the kernel's cleaner shader";
    char reason[REASON_SIZE] = "";
    char message[FIELD_SIZE];

    entry.result = cleaned ? (scrubs ? "scrub" : "firmware") : device->facts.clean == CLEAN_OFF ? "off" : "none";
    if (!cleaned)
        TEXT_FORMAT(reason, "%s",
                    device->facts.clean == CLEAN_OFF ? "it has Clean=off" : station_why_not_cleaned(station));
    else if (station->residents)
        TEXT_FORMAT(reason, "%u other process%s still had it open", station->residents,
                    station->residents == 1 ? "" : "es");
    entry.reason = reason;
    TEXT_FORMAT(message, "GPU %s was %s%s%s", device->facts.id, cleaned ? done : "not cleaned", reason[0] ? ": " : "",
                reason);
    counters_add_clean(&station->server->counters, device_slot(&station->server->policy, device), entry.result);
    audit_device(station, LOG_INFO, ID_CLEAN, entry, message);
}

void audit_quarantine(struct station *station)
{
    const struct policy_device *device = station->device;
    struct history_entry entry = entry_about(HISTORY_QUARANTINE, &device->last_tenant, device->last_lease_id);
    char message[FIELD_SIZE];

    entry.reason = device->reason;
    TEXT_FORMAT(message, "GPU %s is quarantined: %s", device->facts.id, device->reason);
    station->server->counters.devices[device_slot(&station->server->policy, device)].quarantines++;
    audit_device(station, LOG_ERR, ID_QUARANTINE, entry, message);
}
