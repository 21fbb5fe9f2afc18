#include "daemon/api/release.h"

#include "daemon/engine/lease/usage.h"
#include "daemon/engine/lease/worker_restart.h"
#include "daemon/providers/external.h"
#include "daemon/report/describe.h"
#include "daemon/state/records.h"
#include "daemon/store/protobuf.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    CHECK_TIMEOUT_MS = 30000
};

struct selection {
    size_t count;
    uint64_t ids[DEVICE_SLOTS];
};

static bool select_by_id(struct client *client, uint64_t id, struct selection *selection)
{
    const struct lease *lease = client->follower.lease && client->follower.lease->model.id == id
                                    ? client->follower.lease
                                    : lease_find(client->state, id);

    if (!lease)
        client_refuse(client, WIRE__ERROR__CODE__NOT_FOUND,
                      "there is no lease %" PRIu64 ": `gpuvalet status` lists them", id);
    else if (!client_owns(client, lease) && !client_is_admin(client))
        client_refuse(client, WIRE__ERROR__CODE__DENIED,
                      "lease %" PRIu64 " is %s's: only they or an admin may change it", id,
                      client->who->contained ? ANOTHER_TENANT : lease->model.request.tenant.name);
    else
        selection->ids[selection->count++] = id;
    return selection->count > 0;
}

/* The newest, as an older one with that key is already ending. */
static bool select_by_key(struct client *client, const char *key, struct selection *selection)
{
    const struct lease *lease;

    selection->count = 0;
    TAILQ_FOREACH(lease, &client->state->leases, link)
        if (!client->who->stranger && external_has_key(lease, client->who->uid, key) &&
            (!selection->count || lease->model.id > selection->ids[0])) {
            selection->ids[0] = lease->model.id;
            selection->count = 1;
        }
    if (selection->count == 0)
        client_refuse(client, WIRE__ERROR__CODE__NOT_FOUND, "that job, container, pod or VM has no lease");
    return selection->count > 0;
}

/* A script that releases a reservation which has just expired must not cancel tomorrow's booking instead. */
static bool refuse_for_booking(struct client *client, const struct device_set *devices)
{
    const struct policy_lease *booking;

    TAILQ_FOREACH(booking, &client->state->policy.bookings, link) {
        if (client_owns(client, lease_of(booking)) && device_set_overlaps(&booking->request.named, devices)) {
            client_refuse(client, WIRE__ERROR__CODE__NOT_FOUND,
                          "%s has a booking, but no reservation in force: `gpuvalet release --lease %" PRIu64
                          "` cancels the booking",
                          client->user->name, booking->id);
            return true;
        }
    }
    return false;
}

/* Someone who sees their own name on a GPU, for a detached job, takes it for a reservation. */
static const char *advice_without_reservation(const struct client *client)
{
    const struct policy_lease *model;

    TAILQ_FOREACH(model, &client->state->policy.granted, link)
        if (lease_of(model)->job_id && model->state < LEASE_ENDING && client_owns(client, lease_of(model)))
            return "--lease names a job's lease, and `gpuvalet cancel` ends detached jobs";
    return "`gpuvalet reserve` makes one";
}

/* Replies with the error when it gives false. */
static bool select_leases(struct client *client, const uint64_t *id, char *const *names, size_t name_count,
                          struct selection *selection)
{
    const struct policy_lease *model;
    struct device_set named;

    selection->count = 0;
    if (id || client->follower.lease)
        return select_by_id(client, id ? *id : client->follower.lease->model.id, selection);
    if (!client_names_devices(client, names, name_count, &named))
        return false;
    TAILQ_FOREACH(model, &client->state->policy.granted, link)
        if (!client->has_had_lease && model->state == LEASE_ACTIVE && lease_is_user_wide(model) &&
            client_owns(client, lease_of(model)) && (!name_count || device_set_overlaps(&named, &model->devices)))
            selection->ids[selection->count++] = model->id;
    if (selection->count == 0 && !refuse_for_booking(client, name_count ? &named : &client->state->policy.listed))
        client_refuse(client, WIRE__ERROR__CODE__NOT_FOUND, "%s has no reservation%s: %s", client->user->name,
                      name_count ? " there" : "", advice_without_reservation(client));
    return selection->count > 0;
}

/* Those in force come first. */
static bool select_all(struct client *client, struct selection *selection)
{
    const struct lease *lease;

    selection->count = 0;
    for (int pass = 0; pass < 2; pass++)
        TAILQ_FOREACH(lease, &client->state->leases, link)
            if ((pass == 0 ? lease->model.state == LEASE_ACTIVE : lease->model.state < LEASE_ACTIVE) &&
                lease_is_user_wide(&lease->model) && client_owns(client, lease) && selection->count < DEVICE_SLOTS)
                selection->ids[selection->count++] = lease->model.id;
    if (selection->count == 0)
        client_refuse(client, WIRE__ERROR__CODE__NOT_FOUND, "%s has no reservation: %s", client->user->name,
                      advice_without_reservation(client));
    return selection->count > 0;
}

static void hold_list(struct client *client, const struct selection *selection)
{
    struct arena arena = ARENA(DESCRIPTION_BYTES_MAX);
    Wire__Lease *leases[DEVICE_SLOTS];
    Wire__Reply reply = WIRE__REPLY__INIT;

    reply.leases = leases;
    for (size_t i = 0; i < selection->count; i++) {
        const struct lease *lease = lease_find(client->state, selection->ids[i]);
        if (lease)
            leases[reply.n_leases++] = describe_lease(&arena, client->state, lease);
    }
    if (arena.exhausted)
        reply.n_leases = 0;
    connection_hold_reply(client->connection, &reply);
    arena_free(&arena);
}

static void release_now(struct client *client, const struct selection *selection, const char *reason)
{
    client->request.lease_id = selection->ids[0];
    client->request.devices = (struct device_set){0};
    for (size_t i = 0; i < selection->count; i++) {
        struct lease *lease = lease_find(client->state, selection->ids[i]);
        if (!lease)
            continue;
        client_await_inner_leases(client, &lease->model);
        policy_end(&client->state->policy, &lease->model, END_RELEASED, reason);
    }
    hold_list(client, selection);
    client_defer(client, client_reply_once_leases_are_gone);
}

struct release {
    struct selection selection;
    char reason[REASON_SIZE];
};

static void name_inner_jobs(const struct policy *policy, const struct lease *outer, struct error *users)
{
    const struct policy_lease *inner;

    TAILQ_FOREACH(inner, &policy->granted, link) {
        if (!inner->outer_id || inner->state >= LEASE_ENDING ||
            !device_set_overlaps(&inner->devices, &outer->model.devices))
            continue;
        if (lease_of(inner)->job_id)
            TEXT_APPEND(users->text, "%sdetached job %" PRIu64 " runs inside it", users->text[0] ? "; " : "",
                        lease_of(inner)->job_id);
        else
            TEXT_APPEND(users->text, "%slease %" PRIu64 " (pid %d) runs inside it", users->text[0] ? "; " : "",
                        inner->id, lease_of(inner)->client.pidref.pid);
    }
}

static void on_usage_checked(void *api, const struct task *task)
{
    struct client *client = client_awaiting(api, task->tag);
    struct error users = ((const struct usage_check_result *)task->result)->users;

    if (!client)
        return;

    const struct release *release = client->request.data;
    for (size_t i = 0; i < release->selection.count; i++) {
        const struct lease *lease = lease_find(client->state, release->selection.ids[i]);

        if (lease && lease->model.state == LEASE_ACTIVE)
            name_inner_jobs(&client->state->policy, lease, &users);
    }
    if (task->failure)
        client_refuse(client, WIRE__ERROR__CODE__UNAVAILABLE, "%s; --force releases without looking", task->failure);
    else if (users.text[0])
        client_refuse(client, WIRE__ERROR__CODE__BUSY, "still in use: %s. Let them finish, or add --force to end them",
                      users.text);
    else
        release_now(client, &release->selection, release->reason);
}

/* For active reservations, whose release would end the processes that still use them. */
static void release_unless_used(struct client *client, const struct release *release)
{
    client->request.data = malloc(sizeof(*release));
    if (!client->request.data) {
        client_refuse(client, WIRE__ERROR__CODE__UNAVAILABLE, "the daemon is out of memory: try again");
        return;
    }
    memcpy(client->request.data, release, sizeof(*release));

    struct task *task = client_new_task(client, &usage_check_task, on_usage_checked);
    if (!task)
        return;

    struct usage_check_input *input = task->input;
    const struct lease *lease = NULL;
    struct device_set devices = {0};
    for (size_t i = 0; i < release->selection.count; i++) {
        lease = lease_find(client->state, release->selection.ids[i]);
        devices = device_set_either(&devices, &lease->model.devices);
    }
    input->names_users = true;
    usage_plan(lease, &devices, input); /* all of them are one tenant's */
    task_start(task, CHECK_TIMEOUT_MS);
}

/* A canary can quarantine the GPU, so only an admin overrides Verify=off. */
static void order_canaries(const struct client *client, const struct policy_lease *lease)
{
    FOR_EACH_DEVICE(slot, &lease->devices) {
        struct device *device = client->state->devices[slot];
        device->canary_ordered |=
            !lease->outer_id && (device->model->facts.verify != VERIFY_OFF || client_is_admin(client));
    }
}

void on_release(struct client *client, const Wire__Request *request)
{
    const Wire__Release *asked = request->release;
    struct release release;

    if (!client_text_fits(client, "reason", asked->reason))
        return;
    TEXT_FORMAT(release.reason, "it was released%s%s", asked->reason ? ": " : "", asked->reason ? asked->reason : "");
    if (asked->all   ? !select_all(client, &release.selection)
        : asked->key ? !select_by_key(client, asked->key, &release.selection)
                     : !select_leases(client, asked->has_lease ? &asked->lease : NULL, asked->gpus, asked->n_gpus,
                                      &release.selection))
        return;

    const struct policy_lease *first = &lease_find(client->state, release.selection.ids[0])->model;
    if (asked->canary)
        order_canaries(client, first);
    if (asked->force || !lease_is_user_wide(first) || first->state != LEASE_ACTIVE)
        release_now(client, &release.selection, release.reason);
    else
        release_unless_used(client, &release);
}

void on_extend(struct client *client, const Wire__Request *request)
{
    const Wire__Extend *extend = request->extend;
    struct policy *policy = &client->state->policy;
    struct selection selection;
    struct refusal refusal;

    if (!select_leases(client, extend->has_lease ? &extend->lease : NULL, extend->gpus, extend->n_gpus, &selection))
        return;
    for (size_t i = 0; i < selection.count; i++) {
        const struct policy_lease *lease = &lease_find(client->state, selection.ids[i])->model;

        if (!policy_may_extend(lease, extend->by_ms, &refusal) ||
            !bookings_allow_extension(policy, lease, extend->by_ms, &refusal)) {
            client_pass_refusal(client, &refusal);
            return;
        }
    }
    for (size_t i = 0; i < selection.count; i++)
        policy_extend(policy, &lease_find(client->state, selection.ids[i])->model, extend->by_ms);
    hold_list(client, &selection);
    client_defer(client, client_send_held_reply); /* once it is stored */
}

static void reply_once_worker_is_ready(struct client *client)
{
    struct lease *lease = client->follower.lease;
    Wire__Reply reply = WIRE__REPLY__INIT;
    struct frame_fds fds = {0};

    if (!lease || lease->model.state != LEASE_ACTIVE) {
        client_refuse(client, WIRE__ERROR__CODE__NOT_FOUND, "the lease has ended");
    } else if (!lease->restarting_worker) {
        client_refuse(client, WIRE__ERROR__CODE__BUSY, "another connection of the lease has got the new worker");
    } else if (frame_fds_add(&fds, worker_restart_take_socket(lease)) == 0) {
        client_reply(client, &reply, &fds);
        record_lease(client->state, lease);
    }
}

void on_restart_worker(struct client *client, const Wire__Request *request)
{
    struct lease *lease = client->follower.lease;

    (void)request;
    if (!client->has_had_lease) {
        connection_break(client->connection, WIRE__ERROR__CODE__INVALID,
                         "RestartWorker needs a lease on the connection: send Acquire first");
    } else if (!lease || lease->model.state > LEASE_ACTIVE) {
        client_refuse(client, WIRE__ERROR__CODE__NOT_FOUND, "the lease has ended");
    } else if (!lease_kind_of(lease)->brokered || lease->model.state < LEASE_ACTIVE) {
        client_refuse(client, WIRE__ERROR__CODE__INVALID, "only an active brokered lease has a worker to restart");
    } else {
        worker_restart_begin(lease);
        client_defer(client, reply_once_worker_is_ready);
    }
}

void on_environment(struct client *client, const Wire__Request *request)
{
    struct device_set reserved =
        tenant_reserved_devices(&client->state->policy, client->who->stranger ? NO_TENANT : client->who->uid);
    struct arena arena = ARENA(DESCRIPTION_BYTES_MAX);
    Wire__Reply reply = WIRE__REPLY__INIT;

    (void)request;
    reply.visible_devices = describe_mask(&arena, client->state, &reserved, &reserved, true);
    if (device_set_empty(&reserved))
        client_refuse(client, WIRE__ERROR__CODE__NOT_FOUND, "%s has no reservation: `gpuvalet reserve` makes one",
                      client->user->name);
    else
        client_reply(client, &reply, NULL);
    arena_free(&arena);
}
