#include "daemon/api/redact.h"

#include "daemon/api/requests.h"

/* The uid spares most searches of a long line. */
static bool is_own(const struct peer *peer, uint64_t id, bool has_uid, uint32_t uid)
{
    if (peer->tenancy && peer->tenancy->lease.id == id)
        return true;
    const struct tenancy *tenancy =
        !peer->who.stranger && has_uid && uid == peer->who.uid ? tenancy_find(peer->server, id) : NULL;
    return tenancy && peer_owns(peer, tenancy);
}

static void redact_leases(const struct peer *peer, Wire__Lease **leases, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        Wire__Lease *lease = leases[i];
        if (is_own(peer, lease->id, lease->has_uid, lease->uid))
            continue;
        lease->user = (char *)ANOTHER_TENANT;
        lease->note = NULL;
        lease->has_uid = lease->has_pid = false;
    }
}

void redact_status(const struct peer *peer, Wire__Status *status)
{
    const struct policy *policy = &peer->server->policy;

    for (size_t i = 0; i < status->n_gpus; i++) {
        Wire__Unit *device = status->gpus[i];
        Wire__Power *power = device->power;
        const struct policy_device *own = &policy->devices[policy->order[i]];
        if (own->reason[0] || own->drained)
            device->reason = (char *)HIDDEN_REASON;
        redact_leases(peer, device->leases, device->n_leases);
        if (power && !is_own(peer, power->lease, power->has_uid, power->uid)) {
            power->user = (char *)ANOTHER_TENANT;
            power->has_uid = false;
        }
    }
    redact_leases(peer, status->waiting, status->n_waiting);
    status->n_warnings = 0;
}
