#include "daemon/api/processes.h"

#include "daemon/api/user_names.h"
#include "daemon/report/describe.h"
#include "daemon/state/device.h"
#include "daemon/store/protobuf.h"

/* NULL once the device has moved on, as the processes that the last scan found have then probably gone. */
static const struct gpu_processes *processes_of(const struct state *state, unsigned slot)
{
    const struct device *device = state->devices[slot];

    return device->processes_generation == device->model->generation ? device->processes : NULL;
}

/* A worker has a uid of its own, which means nothing to people. */
static const struct lease *lease_of_worker(const struct state *state, pid_t pid)
{
    const struct policy_lease *model;

    TAILQ_FOREACH(model, &state->policy.granted, link)
        if (lease_of(model)->worker.pidref.pid == pid)
            return lease_of(model);
    return NULL;
}

static bool sees_all(const struct client *client)
{
    const struct process_hiding *hiding = &client->state->process_hiding;

    for (size_t i = 0; hiding->has_gid && i < client->who->group_count; i++)
        if (client->who->groups[i] == hiding->gid)
            return true;
    return !hiding->hides || client_is_admin(client);
}

bool processes_await_names(const struct client *client)
{
    const struct state *state = client->state;
    char name[USER_NAME_SIZE];
    bool awaited = false;

    FOR_EACH_DEVICE(slot, &state->policy.listed) {
        const struct gpu_processes *processes = processes_of(state, slot);

        for (unsigned i = 0; processes && i < processes->count; i++)
            if (!lease_of_worker(state, processes->list[i].pid))
                awaited |= user_name_known(client->api, processes->list[i].uid, name);
    }
    return awaited;
}

/* A pod's uids mean nothing on the host. `lease` may be NULL. */
static void name_pod(struct arena *arena, const struct lease *lease, const struct gpu_process *process,
                     Wire__Process *message)
{
    const struct pod *pod = lease ? pod_find(lease->pods, process->cgroup_id) : NULL;

    if (!pod)
        return;
    message->user = arena_copy_text(arena, describe_account(lease->pods->kube_namespace).text);
    message->pod = describe_pod_named(arena, lease, pod->name);
}

static void describe_device_processes(struct arena *arena, const struct client *client, bool all,
                                      const struct policy_device *model, const struct gpu_processes *processes,
                                      Wire__Unit *device)
{
    device->processes = arena_alloc(arena, processes->count * sizeof(void *));
    for (const struct gpu_process *process = processes->list; process < processes->list + processes->count; process++) {
        const struct lease *lease = lease_of_worker(client->state, process->pid);
        uid_t uid = lease ? lease->who.uid : process->uid;
        char name[USER_NAME_SIZE];

        if (!all && uid != client->who->uid)
            continue;
        Wire__Process *message = arena_new_message(arena, &wire__process__descriptor);
        if (arena->exhausted)
            return;
        if (!lease)
            user_name_known(client->api, uid, name);
        message->pid = (uint32_t)process->pid;
        message->uid = uid == CONTAINED_ROOT ? 0 : uid;
        message->user = arena_copy_text(arena, lease ? lease->model.request.tenant.name : name);
        message->command = (char *)process->command;
        message->vram_bytes = process->vram_bytes;
        name_pod(arena, lease_of(model->lease), process, message);
        device->processes[device->n_processes++] = message;
    }
    WIRE_SET(device, other_processes, processes->left_out + processes->count - (uint32_t)device->n_processes);
}

void processes_describe(struct arena *arena, const struct client *client, Wire__Status *status)
{
    const struct policy *policy = &client->state->policy;

    if (client->who->contained)
        return;

    bool all = sees_all(client);
    for (size_t i = 0; !arena->exhausted && i < status->n_gpus; i++) {
        const struct policy_device *model = &policy->devices[policy->order[i]];
        const struct gpu_processes *processes = processes_of(client->state, policy->order[i]);

        if (processes)
            describe_device_processes(arena, client, all, model, processes, status->gpus[i]);
        if (!all && model->holders != HOLDERS_NONE && model->occupant != client->who->uid)
            status->gpus[i]->reason = (char *)"held open by a process; it recovers by itself once that is closed";
    }
}
