#include "client/output/status_json.h"

#include "client/ipc/words.h"
#include "client/output/describe.h"

#define REPORT_OPTIONAL(object, message, field) \
    report_number_if(object, #field, (message)->has_##field, (message)->field)

static const char *unless_empty(const char *text)
{
    return text && *text ? text : NULL;
}

static void report_pod(json_object *object, const Wire__Pod *pod)
{
    report_text(object, "namespace", pod ? pod->kube_namespace : NULL);
    report_text(object, "pod", pod ? pod->name : NULL);
    report_text(object, "claim", pod ? pod->claim : NULL);
}

void report_lease(json_object *parent, const char *key, const Wire__Lease *lease)
{
    json_object *object = report_object(parent, key);
    bool has_power = lease->power != WIRE__POWER_LEVEL__POWER_NONE;

    report_number(object, "id", lease->id);
    report_text(object, "kind", lease_kind_word(lease->kind));
    report_text(object, "state", lease_state_word(lease->state));
    report_text(object, "user", user_name(lease->has_uid, lease->uid, lease->user));
    REPORT_OPTIONAL(object, lease, uid);
    REPORT_OPTIONAL(object, lease, pid);
    report_pod(object, lease->pod);
    json_object *pods = report_list(object, "pods");
    for (size_t i = 0; lease->pod && i < lease->pod->n_names; i++)
        report_text(pods, NULL, lease->pod->names[i]);
    report_text(object, "note", unless_empty(lease->note));
    json_object *gpus = report_list(object, "gpus");
    for (size_t i = 0; i < lease->n_gpus; i++)
        report_text(gpus, NULL, lease->gpus[i]->id);
    REPORT_OPTIONAL(object, lease, since_at);
    REPORT_OPTIONAL(object, lease, starts_at);
    REPORT_OPTIONAL(object, lease, expires_at);
    REPORT_OPTIONAL(object, lease, idle_since_at);
    REPORT_OPTIONAL(object, lease, used_ms);
    REPORT_OPTIONAL(object, lease, inside);
    REPORT_OPTIONAL(object, lease, job);
    report_flag(object, "shared", lease->shared);
    REPORT_OPTIONAL(object, lease, weight);
    report_flag(object, "paused", lease->paused);
    report_text(object, "power", has_power ? power_level_word(lease->power) : NULL);
    report_text(object, "wants", unless_empty(lease->wants));
    REPORT_OPTIONAL(object, lease, place);
    report_flag(object, "waits_inside", lease->waits_inside);
    report_flag(object, "stopped", lease->stopped);
    report_flag(object, "promoted", lease->promoted);
    report_flag(object, "backfilled", lease->backfilled);
    report_text(object, "obstacle", unless_empty(lease->obstacle));
    report_text(object, "cause", lease->has_cause ? lease_cause_word(lease->cause) : NULL);
    report_text(object, "reason", unless_empty(lease->reason));
}

void report_leases(json_object *parent, const char *key, Wire__Lease *const *leases, size_t count)
{
    json_object *list = report_list(parent, key);

    for (size_t i = 0; i < count; i++)
        report_lease(list, NULL, leases[i]);
}

static void report_power(json_object *device, const Wire__Power *power)
{
    if (!power) {
        report_null(device, "power");
        return;
    }

    json_object *object = report_object(device, "power");
    report_text(object, "level", power_level_word(power->level));
    report_number(object, "lease", power->lease);
    report_text(object, "user", user_name(power->has_uid, power->uid, power->user));
    REPORT_OPTIONAL(object, power, uid);
    report_text(object, "applied", unless_empty(power->applied));
    report_flag(object, "kernel_lock", power->kernel_lock);
    report_text(object, "overridden", unless_empty(power->overridden));
}

void report_wipe(json_object *parent, const Wire__Wipe *wipe)
{
    if (!wipe) {
        report_null(parent, "wipe");
        return;
    }

    json_object *object = report_object(parent, "wipe");
    report_number(object, "vram_bytes", wipe->vram_bytes);
    report_number(object, "wiped_bytes", wipe->wiped_bytes);
    report_number(object, "reserved_bytes", wipe->reserved_bytes);
    report_number(object, "unwiped_bytes", wipe->unwiped_bytes);
    report_number(object, "stranded_bytes", wipe->stranded_bytes);
    report_number(object, "gds_bytes", wipe->gds_bytes);
    report_number(object, "ended_at", wipe->ended_at);
    report_number(object, "took_ms", wipe->took_ms);
    report_number(object, "bytes_per_second", wipe_rate(wipe));
}

static void report_sensors(json_object *device, const Wire__Sensors *given)
{
    const Wire__Sensors none = WIRE__SENSORS__INIT;
    const Wire__Sensors *sensors = given ? given : &none;
    json_object *object = report_object(device, "sensors");

    report_flag(object, "asleep", sensors->asleep);
    REPORT_OPTIONAL(object, sensors, celsius);
    REPORT_OPTIONAL(object, sensors, watts);
    REPORT_OPTIONAL(object, sensors, watts_cap);
    REPORT_OPTIONAL(object, sensors, shader_mhz);
    REPORT_OPTIONAL(object, sensors, memory_mhz);
    REPORT_OPTIONAL(object, sensors, fan_rpm);
}

static void report_health(json_object *device, const Wire__Health *health)
{
    if (!health) {
        report_null(device, "health");
        return;
    }

    json_object *object = report_object(device, "health");
    REPORT_OPTIONAL(object, health, uncorrectable);
    REPORT_OPTIONAL(object, health, deferred);
    REPORT_OPTIONAL(object, health, correctable);
    REPORT_OPTIONAL(object, health, retired_pages);
    REPORT_OPTIONAL(object, health, max_retired_pages);
    report_text(object, "failure", unless_empty(health->failure));
    report_flag(object, "drained", health->drained);
}

static void report_processes(json_object *parent, const Wire__Unit *device)
{
    json_object *list = report_list(parent, "processes");

    for (size_t i = 0; i < device->n_processes; i++) {
        const Wire__Process *process = device->processes[i];
        json_object *object = report_object(list, NULL);

        report_number(object, "pid", process->pid);
        report_text(object, "user", process->user);
        report_number(object, "uid", process->uid);
        report_pod(object, process->pod);
        report_text(object, "command", process->command);
        report_number(object, "vram_bytes", process->vram_bytes);
    }
    report_number(parent, "other_processes", device->other_processes);
}

static void report_ending(json_object *list, const Wire__Ending *ending)
{
    json_object *object = report_object(list, NULL);

    report_number(object, "lease", ending->lease);
    report_text(object, "kind", lease_kind_word(ending->kind));
    report_text(object, "gpus", ending->gpus);
    report_number(object, "ended_at", ending->ended_at);
    report_text(object, "reason", ending->reason);
    report_text(object, "note", unless_empty(ending->note));
}

static void report_device(json_object *list, const Wire__Unit *device)
{
    json_object *object = report_object(list, NULL);

    report_text(object, "id", device->id);
    report_text(object, "pci", device->pci);
    REPORT_OPTIONAL(object, device, partition);
    REPORT_OPTIONAL(object, device, render_minor);
    report_text(object, "name", unless_empty(device->name));
    report_text(object, "serial", unless_empty(device->serial));
    report_text(object, "mode", device_mode_word(device->mode));
    report_flag(object, "scheduler", device->scheduler);
    report_text(object, "time_slicing", device_slicing_word(device->slicing));
    report_text(object, "state", device_state_word(device->state));
    report_text(object, "reason", unless_empty(device->reason));
    REPORT_OPTIONAL(object, device, since_at);
    REPORT_OPTIONAL(object, device, held_for);
    report_text(object, "cleaning", device_cleaning_word(device->cleaning));
    report_text(object, "cleaning_reason", unless_empty(device->cleaning_reason));
    report_text(object, "verification", device_verification_word(device));
    report_text(object, "verification_detail", device->canary ? unless_empty(device->canary->detail) : NULL);
    report_flag(object, "dirty", device->dirty);
    report_flag(object, "vram_dirty", device->vram_dirty);
    report_wipe(object, device->wipe);
    report_text(object, "isolation", device_isolation_word(device->isolation));
    report_text(object, "isolation_rule", isolation_rule_word(device->isolation_rule));
    report_power(object, device->power);
    report_text(object, "target", device->target);
    REPORT_OPTIONAL(object, device, vram_bytes);
    REPORT_OPTIONAL(object, device, vram_used_bytes);
    REPORT_OPTIONAL(object, device, busy_percent);
    REPORT_OPTIONAL(object, device, numa_node);
    report_sensors(object, device->sensors);
    report_health(object, device->health);
    report_processes(object, device);
    report_leases(object, "leases", device->leases, device->n_leases);
}

static void report_refusal(json_object *list, const Wire__Refusal *refusal)
{
    json_object *object = report_object(list, NULL);

    report_text(object, "user", user_name(true, refusal->uid, refusal->user));
    report_number(object, "uid", refusal->uid);
    report_number(object, "pid", refusal->pid);
    report_text(object, "command", refusal->command);
    report_text(object, "device", refusal->device);
    report_number(object, "last_at", refusal->last_at);
    report_number(object, "count", refusal->count);
    report_text(object, "explanation", refusal->explanation);
}

json_object *report_status(const Wire__Status *status)
{
    json_object *report = report_new();

    report_flag(report, "enforcing", status->enforcing);
    json_object *gpus = report_list(report, "gpus");
    for (size_t i = 0; i < status->n_gpus; i++)
        report_device(gpus, status->gpus[i]);
    report_leases(report, "waiting", status->waiting, status->n_waiting);
    report_leases(report, "bookings", status->bookings, status->n_bookings);
    json_object *warnings = report_list(report, "warnings");
    for (size_t i = 0; i < status->n_warnings; i++)
        report_text(warnings, NULL, status->warnings[i]);
    json_object *refusals = report_list(report, "refusals");
    for (size_t i = 0; i < status->n_refusals; i++)
        report_refusal(refusals, status->refusals[i]);
    json_object *ended = report_list(report, "ended");
    for (size_t i = 0; i < status->n_ended; i++)
        report_ending(ended, status->ended[i]);
    return report;
}
