#include "daemon/engine/machine/resets.h"

#include "common/base/scope.h"
#include "daemon/engine/machine/device_watch.h"
#include "daemon/engine/machine/discovery.h"
#include "daemon/host/gpu/reset.h"
#include "daemon/loop/log.h"
#include "daemon/state/device.h"
#include "daemon/state/lease.h"

#include <sysexits.h>

enum {
    SAME_RESET_MS = 2000, /* the driver logs one reset in several ways */
    AFTERMATH_MS = 100
};

struct resets {
    struct error failure; /* to open the log */
    struct reset_log log;
    struct event readable;
    bool past_unknown; /* the last daemon did not store how far it had read */
    bool heard;        /* something, since that was last stored */
    uint64_t quiet_until[GPU_SLOTS];
};

static struct device_set devices_hit(const struct server *server, const struct gpu_slot *gpu, bool with_hive)
{
    uint64_t hive = with_hive && gpu->gpu ? gpu->gpu->xgmi_hive : 0;
    struct device_set devices = {0};

    FOR_EACH_DEVICE(slot, &server->policy.listed)
        if (&server->slots[gpu_slot_of(slot)] == gpu || (hive && server->policy.devices[slot].facts.xgmi_hive == hive))
            device_set_add(&devices, slot);
    return devices;
}

static void tell_leases(struct server *server, const struct device_set *devices, const char *what, const char *outcome)
{
    struct policy_lease *lease;

    TAILQ_FOREACH(lease, &server->policy.granted, link) {
        struct device_set hit = device_set_both(devices, &lease->devices);
        char gpus[REASON_SIZE / 2];
        devices_describe(&server->policy, &hit, gpus, sizeof(gpus));
        if (lease->state == LEASE_ACTIVE && !device_set_empty(&hit))
            tenancy_notice(tenancy_of(lease), "the kernel reset %s%s: %s; the lease goes on", what, gpus, outcome);
    }
}

/* A hand-over may have lifted isolation for its canary, and the admission that follows sets it anyway. */
static void set_again(struct server *server, const struct device_set *devices)
{
    struct policy *policy = &server->policy;

    FOR_EACH_DEVICE(slot, devices) {
        struct policy_device *device = &policy->devices[slot];
        struct policy_lease *holder = policy->power[gpu_slot_of(slot)].holder;
        if (holder && (holder->operation_under_way || tenancy_of(holder)->power.level[0]))
            policy_power_lapsed(policy, holder);
        if (device->isolated && (device->step == STEP_IDLE || device->step == STEP_LEASED))
            policy_set_isolation(policy, device, device->isolation_by_hand);
    }
}

static void outdate_proofs(struct server *server, const struct device_set *devices, bool was_reset)
{
    FOR_EACH_DEVICE(slot, devices) {
        server->stations[slot]->was_reset |= was_reset;
        station_outdate_proof(server->stations[slot], was_reset);
        if (was_reset)
            station_save(server->stations[slot]);
    }
}

static void take_reset(struct server *server, const struct device_set *devices)
{
    tell_leases(server, devices, "", "work under way there is lost, and memory may be");
    set_again(server, devices);
    outdate_proofs(server, devices, true);
    FOR_EACH_DEVICE(slot, devices)
        policy_device_reset(&server->policy, &server->policy.devices[slot]);
}

static void take_failed_reset(struct server *server, const struct device_set *devices, const struct gpu_slot *named)
{
    struct policy_lease *lease;

    outdate_proofs(server, devices, true);
    TAILQ_FOREACH(lease, &server->policy.granted, link)
        if (device_set_overlaps(devices, &lease->devices))
            policy_end(&server->policy, lease, END_GPU_LOST, "the kernel tried to reset its GPU, and failed");
    FOR_EACH_DEVICE(slot, devices)
        policy_device_failed(&server->policy, &server->policy.devices[slot],
                             &server->slots[gpu_slot_of(slot)] == named
                                 ? "the kernel's reset of it failed; see `dmesg`"
                                 : "the kernel's reset of its XGMI hive failed; see `dmesg`");
}

static void take_news(struct server *server, const struct reset_news *news)
{
    const struct gpu_slot *gpu = news->kind ? slot_by_address(server, news->pci) : NULL;

    if (news->missed) {
        set_again(server, &server->policy.listed);
        outdate_proofs(server, &server->policy.listed, true);
    }
    /* KFD is locked for the length of a reset or a suspend, and can stay so after a failure. */
    if (gpu && (server->kfd_locked || news->kind == RESET_FAILED || news->kind == RESET_HIVE_FAILED))
        device_watch_refresh_in(server, AFTERMATH_MS);
    if (!gpu)
        return;
    struct device_set devices = devices_hit(server, gpu, news->kind == RESET_HIVE_FAILED);
    uint64_t *quiet_until = &server->resets->quiet_until[gpu - server->slots];
    switch (news->kind) {
    case RESET_RESUMED:
        set_again(server, &devices);
        outdate_proofs(server, &devices, false);
        return;
    case RESET_OF_QUEUE:
        if (news->time_ms < *quiet_until)
            return;
        log_message(LOG_WARNING, "a hung queue on %s was reset", news->pci);
        tell_leases(server, &devices, "a hung queue on ", "if it was yours, its work is lost");
        break;
    case RESET_SUCCEEDED:
        log_message(LOG_WARNING, "%s was reset", news->pci);
        take_reset(server, &devices);
        break;
    default:
        log_message(LOG_ERR, "the reset of %s failed", news->pci);
        take_failed_reset(server, &devices, gpu);
    }
    *quiet_until = news->time_ms + SAME_RESET_MS;
}

static void read_log(struct server *server)
{
    struct resets *resets = server->resets;

    for (struct reset_news news; reset_log_next(&resets->log, &news); resets->heard = true)
        take_news(server, &news);
}

/* The position is stored after what follows from the news, so that a kill between the two only repeats it. */
static void on_readable(evutil_socket_t fd, short what, void *argument)
{
    struct server *server = argument;
    struct resets *resets = server->resets;

    (void)fd;
    (void)what;
    server_wake(server);
    read_log(server);
    server_settle(server);
    server->log_position = resets->log.position;
    if (resets->heard && server->policy.device_count > 0)
        station_save(server->stations[server->policy.order[0]]);
    resets->heard = false;
}

int resets_open(struct server *server, struct error *error)
{
    struct resets *resets = server->resets = calloc(1, sizeof(*resets));

    if (!resets)
        return error_set(error, -ENOMEM, "out of memory");
    resets->past_unknown = !server->log_position;
    reset_log_open(server->options.root, server->log_position, &resets->log, &resets->failure);
    server->log_position = resets->log.position;
    return 0;
}

void resets_start(struct server *server)
{
    struct resets *resets = server->resets;

    if (resets->log.fd < 0 && server_has_gate(server)) {
        error_set(&resets->failure, -EIO,
                  "a GPU reset would go unnoticed: %s. Run gpuvaletd on the host, or set Enforce=no",
                  resets->failure.text);
        server_fail(server, EX_UNAVAILABLE, resets->failure.text);
    }
    if (resets->log.fd < 0)
        return;
    if (resets->past_unknown)
        set_again(server, &server->policy.listed);
    read_log(server);
    event_assign(&resets->readable, server->events, resets->log.fd, EV_READ | EV_PERSIST, on_readable, server);
    event_add(&resets->readable, NULL);
    event_active(&resets->readable, EV_READ, 0);
}

void resets_close(struct server *server)
{
    struct resets *resets = server->resets;

    if (!resets)
        return;
    if (event_initialized(&resets->readable))
        event_del(&resets->readable);
    scope_close(&resets->log.fd);
    free(resets);
}
