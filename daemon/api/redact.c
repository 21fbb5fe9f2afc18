#include "daemon/api/redact.h"

/* The uid spares most searches of a long line. */
static bool is_own(const struct client *client, uint64_t id, bool has_uid, uint32_t uid)
{
    if (client->follower.lease && client->follower.lease->model.id == id)
        return true;
    const struct lease *lease =
        !client->who->stranger && has_uid && uid == client->who->uid ? lease_find(client->state, id) : NULL;
    return lease && client_owns(client, lease);
}

static void redact_leases(const struct client *client, Wire__Lease **leases, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        Wire__Lease *lease = leases[i];
        lease->obstacle = NULL; /* it can name anybody */
        if (is_own(client, lease->id, lease->has_uid, lease->uid))
            continue;
        lease->user = (char *)ANOTHER_TENANT;
        lease->note = NULL;
        lease->pod = NULL;
        lease->has_uid = lease->has_pid = false;
    }
}

void redact_status(const struct client *client, Wire__Status *status)
{
    const struct policy *policy = &client->state->policy;

    for (size_t i = 0; i < status->n_gpus; i++) {
        Wire__Unit *device = status->gpus[i];
        Wire__Power *power = device->power;
        const struct policy_device *own = &policy->devices[policy->order[i]];
        if (own->reason[0] || own->drained)
            device->reason = (char *)HIDDEN_REASON;
        if (device->obstacle)
            device->obstacle = (char *)HIDDEN_REASON;
        device->pod = NULL;
        redact_leases(client, device->leases, device->n_leases);
        if (power && !is_own(client, power->lease, power->has_uid, power->uid)) {
            power->user = (char *)ANOTHER_TENANT;
            power->has_uid = false;
        }
    }
    redact_leases(client, status->waiting, status->n_waiting);
    redact_leases(client, status->bookings, status->n_bookings);
    status->n_warnings = 0;
}
