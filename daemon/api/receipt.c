#include "daemon/api/receipt.h"

#include "daemon/host/process/pidfd.h"
#include "daemon/report/describe_receipt.h"
#include "daemon/store/protobuf.h"
#include "daemon/tasks/users/ancestry.h"

#include <inttypes.h>
#include <string.h>

enum {
    SEARCH_TIMEOUT_MS = 10000,
    LISTED_MAX = 8
};

/* What ties a caller to a lease, the closest first. The first two each begin a range, from the innermost outwards. */
enum tie {
    TIE_CGROUP,
    TIE_ANCESTOR = TIE_CGROUP + ANCESTRY_DEPTH, /* under Enforce=no, a job has no cgroup */
    TIE_SERVICE = TIE_ANCESTOR + ANCESTRY_DEPTH,
    TIE_RESERVATION,
    TIE_ACTIVE,
    TIE_OWNER,
    TIE_NONE
};

static enum tie tie_to(const struct client *client, const struct ancestry *ancestry, const struct lease *lease)
{
    const struct policy_lease *model = &lease->model;
    bool has_client = !lease_is_user_wide(model) && model->state == LEASE_ACTIVE;

    for (unsigned i = 0; i < ANCESTRY_DEPTH && ancestry->cgroups[i]; i++)
        if (lease_has_cgroup(lease, ancestry->cgroups[i]))
            return TIE_CGROUP + i;
    for (unsigned i = 0; has_client && i < ANCESTRY_DEPTH && ancestry->pids[i]; i++)
        if (ancestry->pids[i] == lease->client.pidref.pid)
            return TIE_ANCESTOR + i;
    if (lease_kind_of(lease)->configured && process_is_in(&ancestry->process, model->request.tenant.name))
        return TIE_SERVICE;
    if (!client_owns(client, lease))
        return TIE_NONE;
    return model->state != LEASE_ACTIVE ? TIE_OWNER : lease_is_user_wide(model) ? TIE_RESERVATION : TIE_ACTIVE;
}

static void send_receipt(struct client *client, const struct lease *lease)
{
    struct arena arena = ARENA(DESCRIPTION_BYTES_MAX);
    Wire__Reply reply = WIRE__REPLY__INIT;

    if (!lease->model.was_active) {
        client_refuse(client, WIRE__ERROR__CODE__BUSY,
                      "lease %" PRIu64 " is still waiting, so it has no receipt yet: ask again once it has its GPUs",
                      lease->model.id);
        return;
    }
    reply.receipt = describe_receipt(&arena, client->state, lease);
    if (arena.exhausted)
        client_refuse(client, WIRE__ERROR__CODE__BUSY, "the daemon has no memory for the receipt: try again");
    else
        client_reply(client, &reply, NULL);
    arena_free(&arena);
}

static void answer_for(struct client *client, const struct ancestry *ancestry, uint64_t id)
{
    const struct lease *lease = lease_find(client->state, id);

    if (!lease)
        client_refuse(client, WIRE__ERROR__CODE__NOT_FOUND,
                      "there is no lease %" PRIu64 " now: `gpuvalet receipt %" PRIu64 "` also looks in the history", id,
                      id);
    else if (tie_to(client, ancestry, lease) == TIE_NONE && !client_is_admin(client))
        client_refuse(client, WIRE__ERROR__CODE__DENIED,
                      "lease %" PRIu64 " is not yours: ask its owner or an admin for the receipt", id);
    else
        send_receipt(client, lease);
}

static void answer_for_closest(struct client *client, const struct ancestry *ancestry)
{
    const struct lease *lease;
    const struct lease *found = NULL;
    enum tie closest = TIE_NONE;
    unsigned count = 0;
    char ids[LISTED_MAX * 24] = "";

    TAILQ_FOREACH(lease, &client->state->leases, link) {
        enum tie tie = tie_to(client, ancestry, lease);
        if (tie < closest) {
            closest = tie;
            found = lease;
            count = 1;
            TEXT_FORMAT(ids, "%" PRIu64, lease->model.id);
        } else if (found && tie == closest && ++count <= LISTED_MAX) {
            TEXT_APPEND(ids, ", %" PRIu64, lease->model.id);
        }
    }
    /* A cgroup outranks the variable, which sbatch and container engines can carry into another job. */
    if (client->request.inherited_lease_id && closest >= TIE_ANCESTOR)
        answer_for(client, ancestry, client->request.inherited_lease_id);
    else if (!found)
        client_refuse(client, WIRE__ERROR__CODE__NOT_FOUND,
                      "%s has no lease: type `gpuvalet receipt LEASE` with a number from `gpuvalet history`",
                      client->user->name);
    else if (count > 1)
        client_refuse(client, WIRE__ERROR__CODE__INVALID,
                      "you have %u leases (%s%s): name one, as in `gpuvalet receipt %" PRIu64 "`", count, ids,
                      count > LISTED_MAX ? ", ..." : "", found->model.id);
    else
        send_receipt(client, found);
}

static void on_ancestry(void *api, const struct task *task)
{
    struct client *client = client_awaiting(api, task->tag);

    if (!client)
        return;
    if (task->failure)
        client_refuse(client, WIRE__ERROR__CODE__UNAVAILABLE, "%s; the lease's owner can name it instead",
                      task->failure);
    else if (process_wait(client->caller->pidfd, 0)) /* its pid may have been another process's by then */
        client_refuse(client, WIRE__ERROR__CODE__DENIED,
                      "the process that opened this connection has exited: connect again");
    else if (client->request.lease_id)
        answer_for(client, task->result, client->request.lease_id);
    else
        answer_for_closest(client, task->result);
}

void on_receipt(struct client *client, const Wire__Request *request)
{
    uint64_t named = request->receipt->lease;

    if (!named && client->follower.lease)
        named = client->follower.lease->model.id;

    const struct lease *lease = named ? lease_find(client->state, named) : NULL;
    if (named && (!lease || client_owns(client, lease) || client_is_admin(client))) {
        answer_for(client, &(struct ancestry){0}, named);
        return;
    }

    struct task *task = client_new_task(client, &ancestry_task, on_ancestry);
    if (!task)
        return;
    client->request.lease_id = named;
    client->request.inherited_lease_id = request->receipt->inherited;
    *(pid_t *)task->input = client->caller->pid;
    task_start(task, SEARCH_TIMEOUT_MS);
}
