#include "daemon/api/session.h"

#include "daemon/api/lines.h"
#include "daemon/host/process/pidref.h"
#include "daemon/providers/login.h"
#include "daemon/state/device.h"

static void describe_clean(const struct client *client, const struct device *device, struct lines *lines)
{
    const char *id = device->model->facts.id;
    const char *registers = device->model->facts.cleaning == CLEANING_SCRUB ? "vector registers" : "registers";

    if (device->cleaned_sequence < client->request.sequence)
        lines_add(lines, "GPU %s is open to all and was not cleaned: %s", id, device_uncleaned_reason(device));
    else if (device->residents)
        lines_add(lines, "GPU %s: LDS and %s were cleaned, but %u other process%s still resident", id, registers,
                  device->residents, device->residents == 1 ? " was" : "es were");
    else
        lines_add(lines, "GPU %s: LDS and %s were cleaned", id, registers);
}

static void reply_once_settled(struct client *client)
{
    uint64_t lease_id = client->request.lease_id;
    const struct lease *lease = lease_id ? lease_find(client->state, lease_id) : NULL;
    struct lines lines;

    if (!client_cleans_have_settled(client) || (lease && lease->model.state < LEASE_ACTIVE))
        return;
    lines_start(&lines);
    FOR_EACH_DEVICE(slot, &client->request.devices)
        describe_clean(client, client->state->devices[slot], &lines);
    if (lease_id)
        lines_add(&lines, "%s", login_describe_lease(client->state, lease).text);
    lines_reply(&lines, client);
}

void on_session(struct client *client, const Wire__Request *request)
{
    const Wire__Session *session = request->session;
    struct login_request login = {
        .who = {.uid = session->uid, .group_count = session->n_groups, .groups = session->groups},
        .user_name = session->user,
        .lease_count = session->lease_count,
        .needs_terminal = session->needs_terminal};
    struct login_outcome outcome = {0};

    if (!session->open)
        outcome = login_close(client->api->engine, session->uid, client->caller->pid);
    else if (pidref_make(client->caller->pid, client->caller->pidfd, &login.leader) == 0)
        outcome = login_open(client->api->engine, &login);
    client->request.devices = outcome.cleaning;
    client->request.lease_id = outcome.lease_id;
    client_defer(client, reply_once_settled);
}
