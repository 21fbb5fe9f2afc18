#include "daemon/api/partition.h"

#include "daemon/engine/machine/repartition.h"

#include <errno.h>

enum {
    QUERY_TIMEOUT_MS = 30000
};

static void reply_with_modes(struct client *client, const struct gpu *gpu, const struct partition_result *result)
{
    const struct partition_offer *offer = &result->offer;
    Wire__Partitioning modes = WIRE__PARTITIONING__INIT;
    Wire__Reply reply = WIRE__REPLY__INIT;
    char *compute_modes[COMPUTE_MODES];
    uint32_t memory_modes[MEMORY_MODE_MAX];

    modes.gpu = (uint32_t)(gpu - client->state->machine.gpus);
    modes.pci = (char *)gpu->pci;
    modes.partitions = gpu->partition_count;
    modes.compute = offer->current.compute ? (char *)compute_mode_name(offer->current.compute) : NULL;
    modes.memory = offer->current.memory;
    modes.pending_memory = result->pending_memory;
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
    client_reply(client, &reply, NULL);
}

static bool is_awaited(const struct repartition_request *request)
{
    return client_awaiting(request->context, request->tag) != NULL;
}

static void answer(const struct repartition_request *request, const struct partition_result *result,
                   const char *failure)
{
    struct client *client = client_awaiting(request->context, request->tag);
    Wire__Error__Code code = result->status == -EBUSY    ? WIRE__ERROR__CODE__BUSY
                             : result->status == -EINVAL ? WIRE__ERROR__CODE__INVALID
                                                         : WIRE__ERROR__CODE__UNAVAILABLE;

    if (!client)
        return;

    const struct gpu_slot *gpu = &client->state->gpus[request->gpu_slot];
    if (failure)
        client_refuse(client, code, "cannot partition %s: %s", gpu->pci, failure);
    else if (!gpu->probed)
        client_refuse(client, WIRE__ERROR__CODE__UNAVAILABLE, "the GPU has gone: see `gpuvalet status`");
    else
        reply_with_modes(client, gpu->probed, result);
}

static struct repartition_request request_of(struct client *client, struct partition_mode wanted)
{
    return (struct repartition_request){.gpu_slot = gpu_slot_of(device_set_next(&client->request.devices, 0)),
                                        .wanted = wanted,
                                        .give_up_at = client->request.give_up_at,
                                        .is_awaited = is_awaited,
                                        .done = answer,
                                        .context = client->api,
                                        .tag = client->request.sequence};
}

static void on_queried(void *api, const struct task *task)
{
    struct client *client = client_awaiting(api, task->tag);
    const struct partition_input *input = task->input;
    const struct partition_result *result = task->result;

    if (!client)
        return;

    struct repartition_request request = request_of(client, input->wanted);
    const struct gpu *gpu = client->state->gpus[request.gpu_slot].probed;
    if (!task->failure && gpu && partition_needs_switch(gpu, request.wanted, &result->offer))
        repartition_begin(client->api->engine, &request);
    else
        answer(&request, result, task->failure);
}

static void query(struct client *client, struct partition_mode wanted)
{
    struct repartition_request request = request_of(client, wanted);
    struct task *task = client_new_task(client, &partition_query_task, on_queried);

    if (!task)
        return;
    repartition_plan(client->api->engine, &request, task->input);
    task_start(task, QUERY_TIMEOUT_MS);
}

void on_partition(struct client *client, const Wire__Request *request)
{
    const Wire__Partition *partition = request->partition;
    struct device_set *devices = &client->request.devices;
    struct partition_mode wanted = {0};

    if (!client_names_devices(client, &partition->gpu, 1, devices))
        return;
    client->request.give_up_at = time_after(client->state->policy.now, partition->wait_ms);
    if (device_set_next(devices, (gpu_slot_of(device_set_next(devices, 0)) + 1) * PARTITIONS_PER_GPU) < DEVICE_SLOTS)
        client_refuse(client, WIRE__ERROR__CODE__INVALID, "partition takes one GPU at a time");
    else if (partition->mode && partition_mode_parse(partition->mode, &wanted) < 0)
        client_refuse(client, WIRE__ERROR__CODE__INVALID,
                      "\"%.40s\" is no partition mode: there are " PARTITION_MODE_EXAMPLES, partition->mode);
    else if (!partition->mode || client_has_role(client, ROLE_ADMIN))
        query(client, wanted);
}
