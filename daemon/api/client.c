#include "daemon/api/client.h"

#include "daemon/engine/lease/handover.h"
#include "daemon/engine/machine/bookings.h"
#include "daemon/loop/log.h"
#include "daemon/report/describe.h"
#include "daemon/state/device_names.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    ERROR_SIZE = 2048
};

void client_end_request(struct client *client)
{
    struct pending_request *request = &client->request;

    if (request->try_reply)
        TAILQ_REMOVE(&client->api->deferred, client, deferred_link);
    timer_stop(&request->timer);
    free(request->data);
    *request = (struct pending_request){0};
}

void client_reply(struct client *client, Wire__Reply *reply, struct frame_fds *fds)
{
    assert(client->request.sequence);
    connection_reply(client->connection, reply, fds);
    client_end_request(client);
}

void client_send_held_reply(struct client *client)
{
    connection_send_held_reply(client->connection);
    client_end_request(client);
}

void client_refuse(struct client *client, Wire__Error__Code code, const char *format, ...)
{
    char text[ERROR_SIZE];
    Wire__Error error = WIRE__ERROR__INIT;
    Wire__Reply reply = WIRE__REPLY__INIT;
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    log_debug("refused pid %d: %s", client->caller->pid, text);
    error.code = code;
    error.message = text;
    reply.error = &error;
    client_reply(client, &reply, NULL);
}

void client_pass_refusal(struct client *client, const struct refusal *refusal)
{
    client_refuse(client, describe_refusal(refusal->kind), "%s", refusal->text);
}

void client_defer(struct client *client, void (*try_reply)(struct client *client))
{
    assert(client->request.sequence && !client->request.try_reply);
    TAILQ_INSERT_TAIL(&client->api->deferred, client, deferred_link);
    client->request.try_reply = try_reply;
}

struct task *client_new_task(struct client *client, const struct task_kind *kind, task_done *done)
{
    if (client->user->tasks == TASKS_PER_USER) {
        client_refuse(client, WIRE__ERROR__CODE__BUSY, "%s has %d such requests under way: try again after them",
                      client->user->name, TASKS_PER_USER);
        return NULL;
    }

    struct task *task = task_new(client->api->engine, kind, done, client->api);
    if (task) {
        task->user = client->user;
        task->tag = client->request.sequence;
    }
    return task;
}

struct client *client_awaiting(const struct api *api, uint64_t sequence)
{
    struct client *client;

    LIST_FOREACH(client, &api->clients, link)
        if (client->request.sequence == sequence)
            return client;
    return NULL;
}

bool client_is_admin(const struct client *client)
{
    return (client->who->uid == geteuid() || config_is_admin(&client->state->config, client->who)) &&
           !caller_is_in_container(client->caller);
}

bool client_owns(const struct client *client, const struct lease *lease)
{
    return client->follower.lease == lease ||
           (!client->who->stranger && lease->model.request.tenant.id == client->who->uid);
}

bool client_has_role(struct client *client, enum role role)
{
    if (role == ROLE_ANYONE || (client_is_admin(client) && (role == ROLE_ADMIN || client->who->uid == geteuid())))
        return true;
    client_refuse(client, WIRE__ERROR__CODE__DENIED, "only root%s, outside any container, may do that: use sudo",
                  role == ROLE_ADMIN ? " and the members of AdminGroup=" : "");
    return false;
}

bool client_names_devices(struct client *client, char *const *names, size_t count, struct device_set *devices)
{
    struct error error;

    *devices = (struct device_set){0};
    if (device_names_resolve(client->state, names, count, devices, &error) == 0)
        return true;
    client_refuse(client, WIRE__ERROR__CODE__INVALID, "%s", error.text);
    return false;
}

bool client_names_target(struct client *client, const char *name, struct request *request)
{
    struct error error;

    if (gfx_target_parse(name, request->target, &error) == 0)
        return true;
    client_refuse(client, WIRE__ERROR__CODE__INVALID, "%s", error.text);
    return false;
}

bool client_text_fits(struct client *client, const char *what, const char *text)
{
    if (!text || strlen(text) <= NOTE_MAX)
        return true;
    client_refuse(client, WIRE__ERROR__CODE__INVALID, "the %s is %zu bytes long, and may be %d at most", what,
                  strlen(text), NOTE_MAX);
    return false;
}

bool client_cleans_have_settled(const struct client *client)
{
    FOR_EACH_DEVICE(slot, &client->request.devices) {
        const struct device *device = client->state->devices[slot];

        if (device->model->clean_ordered && (device->model->holders == HOLDERS_NONE || handover_is_scanning(device)))
            return false;
    }
    return true;
}

void client_reply_once_leases_are_gone(struct client *client)
{
    const struct policy_lease *lease;

    TAILQ_FOREACH(lease, &client->state->policy.granted, link)
        if (lease->state == LEASE_ENDING &&
            (lease->id == client->request.lease_id || device_set_overlaps(&lease->devices, &client->request.devices)))
            return;
    if (bookings_are_written(client->api->engine, client->request.bookings_ticket))
        client_send_held_reply(client);
}

void client_await_inner_leases(struct client *client, const struct policy_lease *lease)
{
    if (lease->request.booked)
        client->request.bookings_ticket = bookings_ticket(client->api->engine);
    if (lease_is_user_wide(lease))
        client->request.devices = device_set_either(&client->request.devices, &lease->devices);
}
