#include "daemon/policy/transition/sharing.h"

#include "common/base/text.h"
#include "daemon/policy/model/device.h"
#include "daemon/policy/model/lease.h"
#include "daemon/policy/model/sharing.h"
#include "daemon/policy/policy.h"
#include "daemon/policy/queues/action_queue.h"
#include "daemon/policy/transition/handover.h"
#include "daemon/policy/transition/isolation.h"
#include "daemon/policy/transition/timeslice.h"

#include <assert.h>

/* What a lease leaves on a device stays until the hand-over, so used_natively and tenants_mixed outlast the lease. */
void device_take_lease(struct policy *policy, struct policy_device *device, struct policy_lease *lease)
{
    bool joins = device_is_shared(device) && lease->request.shared;

    assert(!lease->outer_id && device->lease_count > 0);
    if (!joins) {
        device_enter(policy, device, STEP_LEASED, "");
        device->lease = lease;
    }
    if (!lease->request.shared)
        device_set_add(&policy->exclusive, device_slot(policy, device));
    if (!joins && policy->running) {
        device->used_natively = device->tenants_mixed = false;
        device->slices.rule = lease->request.shared ? device->facts.slicing : SLICING_OFF;
    }
    device->used_natively |= !request_kind(&lease->request)->brokered || !device_is_fenced(policy, device);
    device->tenants_mixed |= device->lease->request.tenant.id != lease->request.tenant.id;
    if (!joins)
        slices_begin(policy, device);
    lease->timeslice.sliced = device->slices.rule != SLICING_OFF && request_kind(&lease->request)->brokered;
    lease->timeslice.may_run = lease->timeslice.may_be_running = lease->timeslice.sliced && lease->was_active;
    device_due(policy, device, DEVICE_SAVE);
}

void device_lose_lease(struct policy *policy, struct policy_device *device, const struct policy_lease *lease)
{
    struct policy_lease *other;

    if (device->lease != lease)
        return;
    TAILQ_FOREACH(other, &policy->granted, link)
        if (other != lease && other->state < LEASE_ENDING && lease_shares(other, device_slot(policy, device))) {
            device->lease = other;
            isolation_settle(policy, device);
            return;
        }
    device_enter(policy, device, STEP_EVICTING, "");
}

void device_end_leases(struct policy *policy, struct policy_device *device, enum end_cause cause, const char *reason)
{
    while (device->lease)
        policy_end(policy, device->lease, cause, reason);
}

void sharing_stop(struct policy *policy, struct policy_device *device, const char *cause)
{
    char reason[REASON_SIZE] = "";

    text_append(reason, sizeof(reason), "GPU %s can no longer keep its users apart: %s", device->facts.id, cause);
    device_end_leases(policy, device, END_GPU_LOST, reason);
}

void sharing_review(struct policy *policy, struct policy_device *device)
{
    if (device->lease && device->tenants_mixed && mixing_obstacle(policy, device))
        sharing_stop(policy, device, mixing_obstacle(policy, device));
}
