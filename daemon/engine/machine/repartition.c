#include "daemon/engine/machine/repartition.h"

#include "daemon/api/requests.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/engine/machine/discovery.h"
#include "daemon/host/gpu/partition.h"
#include "daemon/loop/log.h"
#include "daemon/report/describe.h"

#include <errno.h>
#include <stdlib.h>

enum {
    LOOK_TIMEOUT_MS = 30000,
    SWITCH_TIMEOUT_MS = 120000
};

struct order {
    uint64_t tick; /* of the request */
    struct account *account;
    unsigned gpu_slot;
    struct partition_mode wanted;
    uint64_t give_up_at;

    /* From the helper. */
    struct partition_offer offer;
    unsigned pending_memory;
    int result;
};

/* One at a time, since a helper that cleans one GPU can block the switch of another. */
struct repartition {
    struct order order;
    enum {
        DRAINING,
        SWITCHING,
        SETTLING
    } phase;
    struct event patience;
    struct error failure;
};

static int gpu_number(const struct server *server, unsigned gpu_slot)
{
    const struct gpu *gpu = server->slots[gpu_slot].gpu;

    return gpu ? (int)(gpu - server->machine->gpus) : -1;
}

static struct device_set devices_of(const struct policy *policy, unsigned gpu_slot)
{
    struct device_set devices = {0};

    for (unsigned index = 0; index < PARTITIONS_PER_GPU; index++)
        device_set_add(&devices, gpu_slot * PARTITIONS_PER_GPU + index);
    return device_set_both(&devices, &policy->listed);
}

/* A compute mode that suits only the memory mode to come has to wait for the reload too. */
static bool switches_now(const struct gpu *gpu, const struct order *order)
{
    struct partition_mode now = {order->wanted.compute, order->offer.current.memory};

    return now.compute && now.compute != order->offer.current.compute && partition_modes_combine(gpu, now);
}

static int look_at(const struct server *server, const struct gpu *gpu, struct order *order, struct error *error)
{
    if (!gpu)
        return error_set(error, -ENODEV, "it has gone");
    partition_offer_read(server->options.root, gpu, &order->offer);
    order->pending_memory = partition_pending_memory(server->options.state_directory, gpu, &order->offer);
    return order->wanted.compute || order->wanted.memory
               ? partition_mode_check(gpu, &order->offer, order->wanted, error)
               : 0;
}

static int carry_out(const struct server *server, const struct gpu *gpu, struct order *order, struct error *error)
{
    const struct options *options = &server->options;
    unsigned memory = order->wanted.memory;
    int r = look_at(server, gpu, order, error);

    if (r == 0 && switches_now(gpu, order))
        r = partition_switch_compute(options->root, gpu, order->wanted.compute, error);
    if (r == 0 && memory && memory != (order->pending_memory ? order->pending_memory : order->offer.current.memory))
        r = partition_request_memory(options->root, options->state_directory, gpu, memory, error);
    return r < 0 ? r : look_at(server, gpu, order, error);
}

bool repartition_as_configured(const struct server *server, const struct config *config, const struct machine *machine,
                               struct error *failure)
{
    bool tried = false;

    for (const struct gpu *gpu = machine->gpus; gpu < machine->gpus + machine->gpu_count; gpu++) {
        const struct gpu_slot *slot = slot_by_address(server, gpu->pci);
        struct gpu_settings settings;
        struct error error;

        config_gpu_settings(config, gpu->pci, false, &settings);
        struct order order = {.wanted = settings.partition};
        if (!gpu->usable || (slot && slot->seen_usable) || (!order.wanted.compute && !order.wanted.memory))
            continue;
        tried = true;
        if (carry_out(server, gpu, &order, &error) < 0)
            error_set(failure, -EIO, "Partition= was not applied to %s: %s", gpu->pci, error.text);
        else if (order.pending_memory)
            error_set(failure, -EAGAIN, "Partition= has asked for NPS%u on %s, which waits for amdgpu to be reloaded",
                      order.pending_memory, gpu->pci);
    }
    return tried;
}

static void reply_with_modes(struct peer *peer, const struct order *order)
{
    const struct gpu *gpu = peer->server->slots[order->gpu_slot].gpu;
    const struct partition_offer *offer = &order->offer;
    Wire__Partitioning modes = WIRE__PARTITIONING__INIT;
    Wire__Reply reply = WIRE__REPLY__INIT;
    char *compute_modes[COMPUTE_MODES];
    uint32_t memory_modes[MEMORY_MODE_MAX];

    if (!gpu) {
        peer_refuse(peer, WIRE__ERROR__CODE__UNAVAILABLE, "the GPU has gone: see `gpuvalet status`");
        return;
    }
    modes.gpu = (uint32_t)gpu_number(peer->server, order->gpu_slot);
    modes.pci = (char *)gpu->pci;
    modes.partitions = gpu->partition_count;
    modes.compute = offer->current.compute ? (char *)compute_mode_name(offer->current.compute) : NULL;
    modes.memory = offer->current.memory;
    modes.pending_memory = order->pending_memory;
    modes.remark = offer->remark[0] ? (char *)offer->remark : NULL;
    modes.compute_modes = compute_modes;
    modes.memory_modes = memory_modes;
    for (enum compute_mode mode = COMPUTE_SPX; mode < COMPUTE_MODES; mode++)
        if ((offer->compute_modes >> mode & 1) &&
            partition_modes_combine(gpu, (struct partition_mode){mode, modes.memory}))
            compute_modes[modes.n_compute_modes++] = (char *)compute_mode_name(mode);
    for (uint32_t memory = 1; memory <= MEMORY_MODE_MAX; memory++)
        if (offer->memory_modes >> memory & 1)
            memory_modes[modes.n_memory_modes++] = memory;
    reply.partitioning = &modes;
    peer_reply(peer, &reply, NULL);
}

static void answer(struct server *server, const struct order *order, const char *failure)
{
    struct peer *peer = peer_awaiting(server, order->tick);
    Wire__Error__Code code = order->result == -EBUSY    ? WIRE__ERROR__CODE__BUSY
                             : order->result == -EINVAL ? WIRE__ERROR__CODE__INVALID
                                                        : WIRE__ERROR__CODE__UNAVAILABLE;

    if (peer && failure)
        peer_refuse(peer, code, "cannot partition %s: %s", server->slots[order->gpu_slot].pci, failure);
    else if (peer)
        reply_with_modes(peer, order);
}

static void hold_devices(struct server *server, unsigned gpu_slot, bool held)
{
    for (unsigned slot = gpu_slot * PARTITIONS_PER_GPU; gpu_slot_of(slot) == gpu_slot; slot++)
        if (server->stations[slot])
            policy_hold(&server->policy, &server->policy.devices[slot], held);
}

void repartition_free(struct server *server)
{
    if (server->repartition)
        event_del(&server->repartition->patience);
    free(server->repartition);
    server->repartition = NULL;
}

static bool conclude(struct server *server, const char *failure)
{
    hold_devices(server, server->repartition->order.gpu_slot, false);
    answer(server, &server->repartition->order, failure);
    repartition_free(server);
    return true;
}

static int switch_work(const struct server *server, void *data, struct error *error)
{
    struct order *order = data;

    return order->result = carry_out(server, server->slots[order->gpu_slot].gpu, order, error);
}

/* A switch that failed may still have changed something. */
static void switch_done(struct server *server, void *data, const char *failure)
{
    struct repartition *repartition = server->repartition;
    const struct order *order = data;

    repartition->order = *order;
    repartition->phase = SETTLING;
    TEXT_FORMAT(repartition->failure.text, "%s", failure ? failure : "");
    if (!failure) {
        log_message(LOG_NOTICE, "%s is now in %s", server->slots[order->gpu_slot].pci,
                    compute_mode_name(order->offer.current.compute));
        server->partition_failure.text[0] = '\0';
    }
    refresh_start(server);
}

static bool is_in_hand_over(const struct policy_device *device)
{
    return device_state(device) == STATE_CLEANING ||
           (device_state(device) == STATE_DRAINING && device->holders == HOLDERS_NONE) || device->isolating;
}

/* Any KFD context blocks a switch, and those of a scrub or a canary soon go. */
static bool any_sweep_runs(const struct server *server)
{
    FOR_EACH_DEVICE(slot, &server->policy.listed) {
        const struct station *station = server->stations[slot];
        if (station->has_canary || (station->cleaning && station->device->facts.cleaning == CLEANING_SCRUB))
            return true;
    }
    return false;
}

static bool drain(struct server *server, struct repartition *repartition)
{
    static const struct task_kind kind = {"the partition switch", sizeof(struct order), switch_work, switch_done, NULL};
    struct order *order = &repartition->order;
    struct device_set devices = devices_of(&server->policy, order->gpu_slot);
    bool handing_over = false;

    if (!peer_awaiting(server, order->tick))
        return conclude(server, "nobody waits for it");
    FOR_EACH_DEVICE(slot, &devices) {
        const struct policy_device *device = &server->policy.devices[slot];
        handing_over |= is_in_hand_over(device);
        if (!device->lease && device->holders == HOLDERS_NONE)
            continue;
        if (server->policy.now < order->give_up_at) {
            timer_set(server, &repartition->patience, order->give_up_at);
            return false;
        }
        order->result = error_set(&repartition->failure, -EBUSY, "GPU %s is %s%s. Give it time with --wait%s",
                                  device->facts.id, device->lease ? "leased to " : "",
                                  device->lease ? device->lease->request.tenant.name : device->reason,
                                  device->lease ? ", or use `gpuvalet revoke`" : "");
        return conclude(server, repartition->failure.text);
    }
    if (handing_over || any_sweep_runs(server))
        return false;
    repartition->phase = SWITCHING;
    task_start(server, &kind, order, sizeof(*order), SWITCH_TIMEOUT_MS);
    return true;
}

bool repartition_advance(struct server *server)
{
    struct repartition *repartition = server->repartition;

    if (!repartition || repartition->phase == SWITCHING)
        return false;
    if (repartition->phase == DRAINING)
        return drain(server, repartition);
    struct device_set devices = devices_of(&server->policy, repartition->order.gpu_slot);
    FOR_EACH_DEVICE(slot, &devices)
        if (is_in_hand_over(&server->policy.devices[slot]))
            return false;
    return !server->refreshing && conclude(server, repartition->failure.text[0] ? repartition->failure.text : NULL);
}

static void begin(struct server *server, struct order *order)
{
    struct repartition *repartition = server->repartition ? NULL : calloc(1, sizeof(*repartition));

    if (!repartition) {
        order->result = -EBUSY;
        answer(server, order, "another switch is under way; try again after it");
        return;
    }
    server->repartition = repartition;
    repartition->order = *order;
    evtimer_assign(&repartition->patience, server->events, server_on_deadline, server);
    hold_devices(server, order->gpu_slot, true);
}

static int look_work(const struct server *server, void *data, struct error *error)
{
    struct order *order = data;
    const struct gpu *gpu = server->slots[order->gpu_slot].gpu;

    order->result = look_at(server, gpu, order, error);
    /* Asking for a memory mode disturbs nobody. */
    if (order->result == 0 && order->wanted.memory && !switches_now(gpu, order))
        order->result = carry_out(server, gpu, order, error);
    return order->result;
}

static void look_done(struct server *server, void *data, const char *failure)
{
    struct order *order = data;
    const struct gpu *gpu = server->slots[order->gpu_slot].gpu;

    account_refund_helper(order->account);
    if (!failure && gpu && switches_now(gpu, order))
        begin(server, order);
    else
        answer(server, order, failure);
}

void on_partition(struct peer *peer, const Wire__Request *request)
{
    static const struct task_kind kind = {"reading the partition modes", sizeof(struct order), look_work, look_done,
                                          NULL};
    const Wire__Partition *partition = request->partition;
    struct order order = {.tick = peer->tick, .give_up_at = time_after(peer->server->policy.now, partition->wait_ms)};
    struct device_set devices;

    if (!request_names_devices(peer, &partition->gpu, 1, &devices))
        return;
    order.gpu_slot = gpu_slot_of(device_set_next(&devices, 0));
    if (device_set_next(&devices, (order.gpu_slot + 1) * PARTITIONS_PER_GPU) < DEVICE_SLOTS)
        peer_refuse(peer, WIRE__ERROR__CODE__INVALID, "partition takes one GPU at a time");
    else if (partition->mode && partition_mode_parse(partition->mode, &order.wanted) < 0)
        peer_refuse(peer, WIRE__ERROR__CODE__INVALID,
                    "\"%.40s\" is no partition mode: there are " PARTITION_MODE_EXAMPLES, partition->mode);
    else if ((!partition->mode || request_is_from_admin(peer)) && (order.account = request_charge_helper(peer)))
        task_start(peer->server, &kind, &order, sizeof(order), LOOK_TIMEOUT_MS);
}
