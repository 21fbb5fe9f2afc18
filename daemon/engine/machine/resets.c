#include "daemon/engine/machine/resets.h"

#include "common/base/scope.h"
#include "daemon/engine/core/devices.h"
#include "daemon/engine/core/leases.h"
#include "daemon/engine/lease/verification.h"
#include "daemon/engine/machine/device_watch.h"
#include "daemon/engine/machine/health_check.h"
#include "daemon/engine/machine/status_scan.h"
#include "daemon/host/gpu/reset.h"
#include "daemon/loop/log.h"

#include <errno.h>
#include <stdlib.h>
#include <sysexits.h>

enum {
    SAME_RESET_MS = 2000, /* the driver logs one reset in several ways */
    AFTERMATH_MS = 100,
    /* A tool switches one GPU after another, and the KFD context of a discovery or a scrub would make the next fail. */
    SWITCHES_OVER_MS = 2000
};

struct resets {
    struct error failure; /* to open the log */
    struct reset_log log;
    struct loop_source readable;
    bool past_unknown; /* the last daemon did not store how far it had read */
    bool heard;        /* of a reset or a resume, since the position was last stored */
    uint64_t quiet_until[GPU_SLOTS];
    struct timer switches_over;
};

static struct device_set devices_hit(const struct engine *engine, const struct gpu_slot *gpu, bool with_hive)
{
    uint64_t hive = with_hive && gpu->probed ? gpu->probed->xgmi_hive : 0;
    struct device_set devices = {0};

    FOR_EACH_DEVICE(slot, &engine->policy->listed)
        if (&engine->state->gpus[gpu_slot_of(slot)] == gpu ||
            (hive && engine->policy->devices[slot].facts.xgmi_hive == hive))
            device_set_add(&devices, slot);
    return devices;
}

static void notify_leases(struct engine *engine, const struct device_set *devices, const char *what,
                          const char *outcome)
{
    struct policy_lease *lease;

    TAILQ_FOREACH(lease, &engine->policy->granted, link) {
        struct device_set hit = device_set_both(devices, &lease->devices);
        char gpus[REASON_SIZE / 2];
        devices_describe(engine->policy, &hit, gpus, sizeof(gpus));
        if (lease->state == LEASE_ACTIVE && !device_set_empty(&hit))
            lease_notify(lease_of(lease), "the kernel reset %s%s: %s; the lease goes on", what, gpus, outcome);
    }
}

/* A hand-over may have lifted isolation for its canary, and the admission that follows sets it anyway. */
static void set_again(struct engine *engine, const struct device_set *devices)
{
    struct policy *policy = engine->policy;

    FOR_EACH_DEVICE(slot, devices) {
        struct policy_device *device = &policy->devices[slot];
        struct policy_lease *holder = policy->power[gpu_slot_of(slot)].holder;
        if (holder && (holder->operation_under_way || lease_of(holder)->power.level[0]))
            policy_power_lapsed(policy, holder);
        if (device->isolated && (device->step == STEP_IDLE || device->step == STEP_LEASED))
            policy_set_isolation(policy, device, device->isolation_by_hand);
    }
}

static void outdate_verifications(struct engine *engine, const struct device_set *devices, bool was_reset)
{
    FOR_EACH_DEVICE(slot, devices) {
        engine->state->devices[slot]->was_reset |= was_reset;
        verification_outdate(engine->state->devices[slot], was_reset);
        if (was_reset)
            device_save(engine->state->devices[slot]);
    }
}

static void take_reset(struct engine *engine, const struct device_set *devices)
{
    notify_leases(engine, devices, "", "work under way there is lost, and memory may be");
    set_again(engine, devices);
    outdate_verifications(engine, devices, true);
    FOR_EACH_DEVICE(slot, devices)
        policy_device_reset(engine->policy, &engine->policy->devices[slot]);
}

static void take_failed_reset(struct engine *engine, const struct device_set *devices, const struct gpu_slot *named)
{
    struct policy_lease *lease;

    outdate_verifications(engine, devices, true);
    TAILQ_FOREACH(lease, &engine->policy->granted, link)
        if (device_set_overlaps(devices, &lease->devices))
            policy_end(engine->policy, lease, END_GPU_LOST, "the kernel tried to reset its GPU, and failed");
    FOR_EACH_DEVICE(slot, devices)
        policy_device_failed(engine->policy, &engine->policy->devices[slot],
                             &engine->state->gpus[gpu_slot_of(slot)] == named
                                 ? "the kernel's reset of it failed; see `dmesg`"
                                 : "the kernel's reset of its XGMI hive failed; see `dmesg`");
}

/* The scan asks for a discovery only if the topology is new to the daemon, which after its own switch it is not. */
static void on_switches_over(void *engine)
{
    status_scan_start(engine);
}

static void take_event(struct engine *engine, const struct reset_event *news)
{
    const struct gpu_slot *gpu = news->pci[0] ? gpu_slot_find(engine->state, news->pci) : NULL;

    if (news->kind == RESET_KFD_DEVICE || news->missed)
        timer_set_in(engine->loop, &engine->resets->switches_over, SWITCHES_OVER_MS, on_switches_over, engine);
    if (news->missed) {
        set_again(engine, &engine->policy->listed);
        outdate_verifications(engine, &engine->policy->listed, true);
        health_check_after_event(engine, &engine->policy->listed);
    }
    /* KFD is locked for the length of a reset or a suspend, and can stay so after a failure. */
    if (gpu && (engine->state->kfd_locked || news->kind == RESET_FAILED || news->kind == RESET_HIVE_FAILED))
        discovery_request_in(engine, AFTERMATH_MS);
    if (!gpu)
        return;
    struct device_set devices = devices_hit(engine, gpu, news->kind == RESET_HIVE_FAILED);
    uint64_t *quiet_until = &engine->resets->quiet_until[gpu - engine->state->gpus];
    if (news->kind == RESET_RAS) {
        health_check_after_error(engine, (unsigned)(gpu - engine->state->gpus));
        return;
    }
    health_check_after_event(engine, &devices);
    switch (news->kind) {
    case RESET_RESUMED:
        set_again(engine, &devices);
        outdate_verifications(engine, &devices, false);
        return;
    case RESET_OF_QUEUE:
        if (news->time_ms < *quiet_until)
            return;
        log_message(LOG_WARNING, "a hung queue on %s was reset", news->pci);
        notify_leases(engine, &devices, "a hung queue on ", "if it was yours, its work is lost");
        break;
    case RESET_SUCCEEDED:
        log_message(LOG_WARNING, "%s was reset", news->pci);
        take_reset(engine, &devices);
        break;
    default:
        log_message(LOG_ERR, "the reset of %s failed", news->pci);
        take_failed_reset(engine, &devices, gpu);
    }
    *quiet_until = news->time_ms + SAME_RESET_MS;
}

static void read_log(void *context)
{
    struct engine *engine = context;
    struct resets *resets = engine->resets;

    for (struct reset_event news; reset_log_next(&resets->log, &news); resets->heard = true)
        take_event(engine, &news);
}

void resets_store_position(struct engine *engine)
{
    struct resets *resets = engine->resets;

    engine->state->log_position = resets->log.position;
    if (resets->heard && engine->policy->device_count > 0)
        device_save(engine->state->devices[engine->policy->order[0]]);
    resets->heard = false;
}

int resets_open(struct engine *engine)
{
    struct resets *resets = engine->resets = calloc(1, sizeof(*resets));
    struct state *state = engine->state;

    if (!resets)
        return -ENOMEM;
    resets->past_unknown = !state->log_position;
    reset_log_open(state->options->root, state->log_position, &resets->log, &resets->failure);
    state->log_position = resets->log.position;
    return 0;
}

void resets_start(struct engine *engine)
{
    struct resets *resets = engine->resets;

    if (resets->log.fd < 0 && engine->state->has_gate) {
        error_set(&resets->failure, -EIO,
                  "a GPU reset would go unnoticed: %s. Run gpuvaletd on the host, or set Enforce=no",
                  resets->failure.text);
        loop_fail(engine->loop, EX_UNAVAILABLE, resets->failure.text);
    }
    if (resets->log.fd < 0)
        return;
    if (resets->past_unknown)
        set_again(engine, &engine->policy->listed);
    read_log(engine);
    loop_source_assign(engine->loop, &resets->readable, resets->log.fd, EV_READ | EV_PERSIST, read_log, engine);
    event_add(&resets->readable.event, NULL);
}

void resets_close(struct engine *engine)
{
    struct resets *resets = engine->resets;

    if (!resets)
        return;
    loop_source_stop(&resets->readable);
    timer_stop(&resets->switches_over);
    scope_close(&resets->log.fd);
    free(resets);
}
