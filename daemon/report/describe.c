#include "daemon/report/describe.h"

#include "common/base/scope.h"
#include "daemon/loop/wall_clock.h"
#include "daemon/report/describe_receipt.h"
#include "daemon/report/describe_wait.h"
#include "daemon/state/device.h"
#include "daemon/store/protobuf.h"
#include "proto/frame.h"

#include <string.h>

static const Wire__LeaseKind kinds[] = {
    [LEASE_JOB] = WIRE__LEASE_KIND__KIND_JOB,           [LEASE_PROCESS] = WIRE__LEASE_KIND__KIND_PROCESS,
    [LEASE_BROKERED] = WIRE__LEASE_KIND__KIND_BROKERED, [LEASE_RESERVATION] = WIRE__LEASE_KIND__KIND_RESERVATION,
    [LEASE_LOGIN] = WIRE__LEASE_KIND__KIND_LOGIN,       [LEASE_SERVICE] = WIRE__LEASE_KIND__KIND_SERVICE,
    [LEASE_BATCH] = WIRE__LEASE_KIND__KIND_BATCH,       [LEASE_CONTAINER] = WIRE__LEASE_KIND__KIND_CONTAINER,
    [LEASE_POD] = WIRE__LEASE_KIND__KIND_POD,           [LEASE_VM] = WIRE__LEASE_KIND__KIND_VM,
};

static const Wire__Lease__State lease_states[] = {
    [LEASE_WAITING] = WIRE__LEASE__STATE__WAITING, [LEASE_ADMITTING] = WIRE__LEASE__STATE__PREPARING,
    [LEASE_ACTIVE] = WIRE__LEASE__STATE__ACTIVE,   [LEASE_ENDING] = WIRE__LEASE__STATE__ENDED,
    [LEASE_GONE] = WIRE__LEASE__STATE__ENDED,
};

static const Wire__Lease__Cause causes[] = {
    [END_EXITED] = WIRE__LEASE__CAUSE__EXITED,           [END_RELEASED] = WIRE__LEASE__CAUSE__RELEASED,
    [END_EXPIRED] = WIRE__LEASE__CAUSE__EXPIRED,         [END_REVOKED] = WIRE__LEASE__CAUSE__REVOKED,
    [END_RECLAIMED] = WIRE__LEASE__CAUSE__RECLAIMED,     [END_GPU_LOST] = WIRE__LEASE__CAUSE__GPU_LOST,
    [END_WORKER_LOST] = WIRE__LEASE__CAUSE__WORKER_LOST, [END_REFUSED] = WIRE__LEASE__CAUSE__REFUSED,
    [END_LOGGED_OUT] = WIRE__LEASE__CAUSE__LOGGED_OUT,
};

static const Wire__Unit__State device_states[] = {
    [STATE_READY] = WIRE__UNIT__STATE__READY,
    [STATE_LEASED] = WIRE__UNIT__STATE__LEASED,
    [STATE_DRAINING] = WIRE__UNIT__STATE__DRAINING,
    [STATE_CLEANING] = WIRE__UNIT__STATE__CLEANING,
    [STATE_QUARANTINED] = WIRE__UNIT__STATE__QUARANTINED,
    [STATE_OCCUPIED] = WIRE__UNIT__STATE__OCCUPIED,
    [STATE_OFFLINE] = WIRE__UNIT__STATE__OFFLINE,
};

static const Wire__Unit__Mode modes[] = {
    [MODE_MANAGED] = WIRE__UNIT__MODE__MANAGED,
    [MODE_OPEN] = WIRE__UNIT__MODE__OPEN,
    [MODE_IGNORE] = WIRE__UNIT__MODE__IGNORE,
};

static const Wire__Unit__Cleaning cleanings[] = {
    [CLEANING_NONE] = WIRE__UNIT__CLEANING__NONE,
    [CLEANING_SCRUB] = WIRE__UNIT__CLEANING__SCRUB,
    [CLEANING_FIRMWARE] = WIRE__UNIT__CLEANING__FIRMWARE,
};

static const Wire__Canary__Verdict verify_results[] = {
    [VERIFY_UNTRIED] = WIRE__CANARY__VERDICT__UNVERIFIED,        [VERIFY_PASSED] = WIRE__CANARY__VERDICT__VERIFIED,
    [VERIFY_INCONCLUSIVE] = WIRE__CANARY__VERDICT__INCONCLUSIVE, [VERIFY_FAILED] = WIRE__CANARY__VERDICT__FAILED,
    [VERIFY_NO_SCRUB] = WIRE__CANARY__VERDICT__FAILED,
};

_Static_assert((int)POWER_PEAK == (int)WIRE__POWER_LEVEL__POWER_PEAK &&
                   (int)ISOLATION_OFF == (int)WIRE__ISOLATION_RULE__ISOLATION_OFF &&
                   (int)SLICING_LIQUID == (int)WIRE__UNIT__SLICING__LIQUID,
               "power levels and these rules cross the wire as they are");

_Static_assert(COUNT_OF(kinds) == LEASE_KINDS, "each kind has a name on the wire");

struct account_name describe_account(const char *kube_namespace)
{
    struct account_name name;

    TEXT_FORMAT(name.text, WIRE_NAMESPACE_PREFIX "%s", kube_namespace);
    return name;
}

Wire__LeaseKind describe_lease_kind(enum lease_kind kind)
{
    return kinds[kind];
}

Wire__Error__Code describe_refusal(enum refusal_kind kind)
{
    static const Wire__Error__Code codes[] = {
        [REFUSED_UNAVAILABLE] = WIRE__ERROR__CODE__UNAVAILABLE,
        [REFUSED_BUSY] = WIRE__ERROR__CODE__BUSY,
        [REFUSED_DENIED] = WIRE__ERROR__CODE__DENIED,
    };

    return codes[kind];
}

static char *text_or_none(const char *text)
{
    return text[0] ? (char *)text : NULL;
}

static char *describe_user(struct arena *arena, const struct lease *lease)
{
    return lease->pods ? arena_copy_text(arena, describe_account(lease->pods->kube_namespace).text)
                       : (char *)lease->model.request.tenant.name;
}

Wire__Pod *describe_pod_named(struct arena *arena, const struct lease *lease, const char *name)
{
    Wire__Pod *message = arena_new_message(arena, &wire__pod__descriptor);

    if (!message)
        return NULL;
    message->kube_namespace = lease->pods->kube_namespace;
    message->name = (char *)name;
    message->claim = text_or_none(lease->pods->claim);
    WIRE_SET(message, count, lease->pods->count);
    return message;
}

static Wire__Pod *describe_pod(struct arena *arena, const struct lease *lease)
{
    return lease && lease->pods ? describe_pod_named(arena, lease, lease->pods->first_name) : NULL;
}

static Wire__Pod *describe_all_pods(struct arena *arena, const struct lease *lease)
{
    Wire__Pod *message = describe_pod(arena, lease);

    if (!message)
        return NULL;
    message->names = arena_alloc(arena, lease->pods->count * sizeof(void *));
    for (unsigned i = 0; message->names && i < lease->pods->count; i++)
        message->names[message->n_names++] = lease->pods->pods[i].name;
    return message;
}

static void describe_gpus(struct arena *arena, const struct state *state, const struct device_set *devices,
                          Wire__Lease *message)
{
    message->gpus = arena_alloc(arena, device_set_count(devices) * sizeof(void *));
    FOR_EACH_DEVICE(slot, devices) {
        Wire__LeasedGpu *gpu = arena_new_message(arena, &wire__leased_gpu__descriptor);
        if (arena->exhausted)
            return;
        gpu->id = (char *)state->policy.devices[slot].facts.id;
        gpu->pci = (char *)state->gpus[gpu_slot_of(slot)].pci;
        gpu->target = text_or_none(state->policy.devices[slot].facts.target);
        gpu->render_minor = state->devices[slot]->render_minor;
        if (!state->options->root[0])
            WIRE_SET(gpu, real, true);
        message->gpus[message->n_gpus++] = gpu;
    }
}

static void describe_progress(struct arena *arena, const struct state *state, const struct lease *lease,
                              Wire__Lease *message)
{
    const struct policy_lease *model = &lease->model;

    if (model->request.booked)
        WIRE_SET(message, starts_at, wall_time(model->request.starts_at));
    if (model->request.booked && !model->was_active) {
        WIRE_SET(message, expires_at, wall_time(model->request.ends_at));
    } else if (model->state == LEASE_WAITING) {
        char wants[REASON_SIZE];
        request_describe(&state->policy, &model->request, wants, sizeof(wants));
        message->wants = arena_copy_text(arena, wants);
        if (model->position)
            WIRE_SET(message, place, model->position);
        message->has_waits_inside = message->waits_inside = model->inside;
        message->has_stopped = message->stopped = model->stopped;
        message->has_promoted = message->promoted = model->promotion != 0;
    }
    message->has_backfilled = message->backfilled = model->backfill.ends_by != 0;
    if (model->state < LEASE_ENDING)
        return;
    WIRE_SET(message, cause, causes[model->cause]);
    message->reason = (char *)model->ending.text;
    message->refusal = model->cause == END_REFUSED ? arena_new_message(arena, &wire__error__descriptor) : NULL;
    if (message->refusal) {
        message->refusal->code = describe_refusal(model->ending.kind);
        message->refusal->message = message->reason;
    }
}

/* As it was recorded, so that it is the same in every answer, unless the clock has been set since. */
static uint64_t since_at(const struct lease *lease)
{
    enum {
        DRIFT_MS = 2000
    };
    uint64_t measured = wall_time(lease->model.since);
    bool holds = measured < lease->began_at + DRIFT_MS && lease->began_at < measured + DRIFT_MS;

    return lease->model.was_active && holds ? lease->began_at : measured;
}

Wire__Lease *describe_lease(struct arena *arena, const struct state *state, const struct lease *lease)
{
    const struct policy_lease *model = &lease->model;
    Wire__Lease *message = arena_new_message(arena, &wire__lease__descriptor);

    if (!message)
        return NULL;
    message->id = model->id;
    message->kind = kinds[model->request.kind];
    message->state = lease_states[model->state];
    message->user = describe_user(arena, lease);
    message->pod = describe_all_pods(arena, lease);
    message->note = text_or_none(lease->note);
    WIRE_SET(message, since_at, since_at(lease));
    if (lease->user && lease->who.uid != CONTAINED_ROOT)
        WIRE_SET(message, uid, lease->who.uid);
    if (lease->client.pidref.pid)
        WIRE_SET(message, pid, (uint32_t)lease->client.pidref.pid);
    if (model->expires_at != NEVER)
        WIRE_SET(message, expires_at, wall_time(model->expires_at));
    if (model->idle_since != NEVER)
        WIRE_SET(message, idle_since_at, wall_time(model->idle_since));
    if (lease->used_ms != NEVER)
        WIRE_SET(message, used_ms, lease->used_ms);
    if (lease->job_id)
        WIRE_SET(message, job, lease->job_id);
    if (model->request.shared)
        WIRE_SET(message, shared, true);
    if (model->timeslice.sliced) {
        WIRE_SET(message, weight, model->request.weight);
        WIRE_SET(message, paused, !model->timeslice.may_run);
    }
    if (model->outer_id)
        WIRE_SET(message, inside, model->outer_id);
    if (lease->power.level[0])
        WIRE_SET(message, power, (Wire__PowerLevel)model->power_level);
    describe_gpus(arena, state, model->request.booked ? &model->request.named : &model->devices, message);
    describe_progress(arena, state, lease, message);
    return message;
}

Wire__Lease *describe_own_lease(struct arena *arena, const struct state *state, struct lease *lease)
{
    const struct policy_lease *model = &lease->model;
    Wire__Lease *message = describe_lease(arena, state, lease);

    if (!message)
        return NULL;
    WIRE_SET(message, token, ((ProtobufCBinaryData){sizeof(lease->token), lease->token}));
    if (model->waitlist && !lease->notified_digest)
        message->waits_for = arena_copy_text(arena, describe_wait(&state->policy, model).text);
    message->n_notices = lease->notice_count;
    message->notices = lease->notices;
    if (model->state == LEASE_ACTIVE && !lease_kind_of(lease)->brokered &&
        (lease_is_user_wide(model) || !state->has_gate)) {
        struct device_set reserved = tenant_reserved_devices(&state->policy, model->request.tenant.id);
        message->visible_devices = describe_mask(arena, state, &model->devices, &reserved, false);
    }
    return message;
}

static uint32_t kfd_node_of(const struct state *state, unsigned slot)
{
    const struct partition *partition = device_partition(state->devices[slot]);

    return partition && partition->gpu_id ? partition->kfd_node : UINT32_MAX;
}

/* ROCm numbers the GPUs that it can open in the order of KFD's nodes. */
char *describe_mask(struct arena *arena, const struct state *state, const struct device_set *wanted,
                    const struct device_set *leased, bool always)
{
    const struct policy *policy = &state->policy;
    struct device_set visible = {0};
    uint32_t nodes[DEVICE_SLOTS];
    unsigned count = 0;
    char mask[4 * DEVICE_SLOTS];

    FOR_EACH_DEVICE(slot, &policy->listed) {
        if (!device_set_has(leased, slot) && device_is_fenced(policy, &policy->devices[slot]))
            continue;
        nodes[count] = kfd_node_of(state, slot);
        if (nodes[count] != UINT32_MAX) {
            device_set_add(&visible, slot);
            count++;
        }
    }
    if (!always && device_set_covers(wanted, &visible))
        return NULL;
    visible = device_set_both(&visible, wanted);
    mask[0] = '\0';
    FOR_EACH_DEVICE(slot, &visible) {
        unsigned index = 0;
        for (unsigned i = 0; i < count; i++)
            index += nodes[i] < kfd_node_of(state, slot);
        TEXT_APPEND(mask, mask[0] ? ",%u" : "%u", index);
    }
    return arena_copy_text(arena, mask);
}

static Wire__Power *describe_power(struct arena *arena, const struct state *state, unsigned gpu_slot)
{
    const struct lease *holder = lease_of(state->policy.power[gpu_slot].holder);
    const struct gpu_slot *gpu = &state->gpus[gpu_slot];
    Wire__Power *power = holder && holder->power.level[0] ? arena_new_message(arena, &wire__power__descriptor) : NULL;

    if (!power)
        return NULL;
    power->level = (Wire__PowerLevel)holder->model.power_level;
    power->lease = holder->model.id;
    if (holder->user && holder->who.uid != CONTAINED_ROOT)
        WIRE_SET(power, uid, holder->who.uid);
    power->user = describe_user(arena, holder);
    power->applied = (char *)holder->power.applied;
    WIRE_SET(power, kernel_lock, holder->power.kernel_lock);
    if (holder->power_overridden && gpu->usage.power_level[0] &&
        strcmp(gpu->usage.power_level, holder->power.level) != 0)
        power->overridden = (char *)gpu->usage.power_level;
    return power;
}

static void describe_device_leases(struct arena *arena, const struct state *state, unsigned slot, Wire__Unit *message)
{
    const struct policy_lease *lease;

    message->leases = arena_alloc(arena, state->policy.devices[slot].lease_count * sizeof(void *));
    TAILQ_FOREACH(lease, &state->policy.granted, link)
        if (message->leases && lease->state < LEASE_ENDING && device_set_has(&lease->devices, slot))
            message->leases[message->n_leases++] = describe_lease(arena, state, lease_of(lease));
}

/* The device's lease or, between two, the oldest pod's that waits for it. */
static const struct lease *present_or_next_lease(const struct state *state, unsigned slot)
{
    const struct policy_device *device = &state->policy.devices[slot];
    const struct lease *lease;

    if (device->lease || !device->facts.scheduler)
        return lease_of(device->lease);
    TAILQ_FOREACH(lease, &state->leases, link)
        if (lease->pods && lease->model.waitlist && device_set_has(&lease->model.request.named, slot))
            return lease;
    return NULL;
}

static void describe_hardware(const struct state *state, unsigned slot, Wire__Unit *message)
{
    const struct device_facts *facts = &state->policy.devices[slot].facts;
    const struct gpu_slot *gpu = &state->gpus[gpu_slot_of(slot)];

    message->pci = (char *)gpu->pci;
    message->name = (char *)gpu->probed->name;
    message->target = text_or_none(facts->target);
    message->serial = text_or_none(gpu->probed->serial);
    message->remark = text_or_none(gpu->probed->remark);
    message->partition_mode = text_or_none(gpu->probed->partition_mode);
    WIRE_SET(message, svm, gpu->probed->has_svm);
    WIRE_SET(message, xgmi_hive, facts->xgmi_hive);
    if (facts->partitioned)
        WIRE_SET(message, partition, slot % PARTITIONS_PER_GPU);
    if (facts->usable)
        WIRE_SET(message, render_minor, state->devices[slot]->render_minor);
    if (facts->vram_bytes)
        WIRE_SET(message, vram_bytes, facts->vram_bytes);
    if (facts->numa_node >= 0)
        WIRE_SET(message, numa_node, (uint32_t)facts->numa_node);
    if (facts->usable && gpu->usage.vram_used_bytes >= 0)
        WIRE_SET(message, vram_used_bytes, (uint64_t)gpu->usage.vram_used_bytes);
    if (facts->usable && gpu->usage.busy_percent >= 0)
        WIRE_SET(message, busy_percent, (uint32_t)gpu->usage.busy_percent);
}

static Wire__Canary *describe_canary(struct arena *arena, const struct state *state, const struct device *device)
{
    const struct verification *verification = &device->gpu->verification;
    const struct verify_report *report = &verification->report;
    Wire__Canary *canary = arena_new_message(arena, &wire__canary__descriptor);

    if (!canary)
        return NULL;
    canary->verdict = verify_results[report->result];
    canary->detail = text_or_none(report->detail[0] ? report->detail : device_unverified_reason(state, device));
    if (device_failed_canary(device) && report->result != VERIFY_FAILED) {
        canary->verdict = WIRE__CANARY__VERDICT__FAILED;
        canary->detail = (char *)"a canary survived an earlier clean, and none has died here since";
    }
    WIRE_SET(canary, runs, verification->runs);
    WIRE_SET(canary, control_lds, report->control.lds);
    WIRE_SET(canary, control_vectors, report->control.vectors);
    WIRE_SET(canary, control_scalars, report->control.scalars);
    WIRE_SET(canary, control_vram, report->marks_control.vram);
    WIRE_SET(canary, control_gds, report->marks_control.gds);
    return canary;
}

static Wire__Sensors *describe_sensors(struct arena *arena, const struct gpu_usage *usage)
{
    Wire__Sensors *message = arena_new_message(arena, &wire__sensors__descriptor);
    const struct sensor_reading *sensors = usage->sensors;

    if (!message)
        return NULL;
    message->asleep = usage->asleep;
    if (sensors[SENSOR_CELSIUS].known)
        WIRE_SET(message, celsius, sensors[SENSOR_CELSIUS].value);
    if (sensors[SENSOR_WATTS].known)
        WIRE_SET(message, watts, sensors[SENSOR_WATTS].value);
    if (sensors[SENSOR_WATTS_CAP].known)
        WIRE_SET(message, watts_cap, sensors[SENSOR_WATTS_CAP].value);
    if (sensors[SENSOR_SHADER_MHZ].known)
        WIRE_SET(message, shader_mhz, sensors[SENSOR_SHADER_MHZ].value);
    if (sensors[SENSOR_MEMORY_MHZ].known)
        WIRE_SET(message, memory_mhz, sensors[SENSOR_MEMORY_MHZ].value);
    if (sensors[SENSOR_FAN_RPM].known)
        WIRE_SET(message, fan_rpm, sensors[SENSOR_FAN_RPM].value);
    return message;
}

static Wire__Health *describe_health(struct arena *arena, const struct state *state, const struct device *device)
{
    const struct gpu_health *health = &device->gpu->health;
    const struct memory_health *counts = &health->counts;
    bool drained = health->record.drained && device->model->drained;

    if (!drained && (!device_is_online(device->model) || !gpu_has_memory_health(device->gpu->probed)))
        return NULL;

    Wire__Health *message = arena_new_message(arena, &wire__health__descriptor);
    if (!message)
        return NULL;
    if (counts->errors == COUNT_KNOWN) {
        WIRE_SET(message, uncorrectable, counts->uncorrectable);
        WIRE_SET(message, deferred, counts->deferred);
        WIRE_SET(message, correctable, counts->correctable);
    }
    if (counts->pages == COUNT_KNOWN)
        WIRE_SET(message, retired_pages, counts->retired_pages);
    if (state->config.max_retired_pages != UINT32_MAX)
        WIRE_SET(message, max_retired_pages, state->config.max_retired_pages);
    message->failure = text_or_none(counts->failure);
    WIRE_SET(message, drained, drained);
    return message;
}

Wire__Unit *describe_device(struct arena *arena, const struct state *state, unsigned slot)
{
    const struct policy_device *device = &state->policy.devices[slot];
    const struct device_facts *facts = &device->facts;
    Wire__Unit *message = arena_new_message(arena, &wire__unit__descriptor);

    if (!message)
        return NULL;
    describe_hardware(state, slot, message);
    message->id = (char *)facts->id;
    message->mode = modes[facts->mode];
    enum slicing_rule slicing = device->lease && device->lease->request.shared ? device->slices.rule : facts->slicing;
    if (slicing != SLICING_OFF)
        WIRE_SET(message, slicing, (Wire__Unit__Slicing)slicing);
    if (facts->scheduler)
        WIRE_SET(message, scheduler, true);
    message->state = device_states[device_state(device)];
    if (state->devices[slot]->spell.id)
        WIRE_SET(message, spell, state->devices[slot]->spell.id);
    if (device->held_for)
        WIRE_SET(message, held_for, device->held_for->id);
    message->reason =
        text_or_none(device_reason(device)[0] ? device_reason(device) : state->gpus[gpu_slot_of(slot)].probed->remark);
    WIRE_SET(message, since_at, wall_time(device->since));
    message->cleaning = cleanings[facts->cleaning];
    message->cleaning_reason = facts->cleaning == CLEANING_FIRMWARE ? NULL : text_or_none(facts->cleaner_remark);
    message->canary = describe_canary(arena, state, state->devices[slot]);
    WIRE_SET(message, dirty, device->dirty_state != DIRTY_NONE || !device_is_fenced(&state->policy, device));
    WIRE_SET(message, vram_dirty,
             vram_holds_anothers_data(&state->policy, slot, NO_TENANT) || !device_is_fenced(&state->policy, device));
    message->wipe = describe_wipe(arena, &state->gpus[gpu_slot_of(slot)].last_wipe);
    message->isolation = device->isolated ? WIRE__UNIT__ISOLATION__ON : WIRE__UNIT__ISOLATION__OFF;
    if (!facts->has_isolation)
        message->isolation = WIRE__UNIT__ISOLATION__UNSUPPORTED;
    WIRE_SET(message, isolation_rule, (Wire__IsolationRule)device_isolation_rule(device));
    message->power = describe_power(arena, state, gpu_slot_of(slot));
    message->sensors = facts->usable ? describe_sensors(arena, &state->gpus[gpu_slot_of(slot)].usage) : NULL;
    message->health = describe_health(arena, state, state->devices[slot]);
    describe_device_leases(arena, state, slot, message);
    message->pod = describe_pod(arena, present_or_next_lease(state, slot));

    struct refusal obstacle;
    if (device_has_obstacle(&state->policy, slot, &obstacle))
        message->obstacle = arena_copy_text(arena, obstacle.text);
    return message;
}
