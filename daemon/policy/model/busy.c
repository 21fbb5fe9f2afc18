#include "daemon/policy/model/busy.h"

#include "common/base/text.h"
#include "daemon/policy/model/booking.h"
#include "daemon/policy/model/fit.h"
#include "daemon/policy/model/lease.h"
#include "daemon/policy/model/limits.h"
#include "daemon/policy/model/neighbours.h"
#include "daemon/policy/model/refusal.h"
#include "daemon/policy/model/sharing.h"
#include "daemon/policy/model/vram.h"

static void explain_busy_device(const struct policy *policy, unsigned slot, const struct request *request,
                                struct refusal *refusal)
{
    const struct policy_device *device = &policy->devices[slot];
    const struct policy_lease *power_holder = policy->power[gpu_slot_of(slot)].holder;
    struct device_set alone = {0};
    device_set_add(&alone, slot);
    const struct policy_lease *booking = booking_next(policy, &alone, 0, NO_TENANT);
    char *text = refusal->text;
    size_t size = sizeof(refusal->text);

    text_append(text, size, "GPU %s ", device->facts.id);
    if (device->lease)
        text_append(text, size, "is leased to %s", name_told_to(request, &device->lease->request.tenant));
    else if (device->holders != HOLDERS_NONE)
        text_append(text, size, "is not free (%s)", holders_told_to(request, device, device->reason));
    else if (booking && booking->request.starts_at <= policy->now && &booking->request != request)
        text_append(text, size, "is booked by %s", name_told_to(request, &booking->request.tenant));
    else if (device->held)
        text_append(text, size, "is to be repartitioned");
    else if (device->step != STEP_IDLE)
        text_append(text, size, "is being handed over");
    else if (vram_bars(policy, slot, request->tenant.id))
        text_append(text, size, "shares its VRAM with a partition that is in use, and " VRAM_UNCLEARED_REASON);
    else if (handles_bar(policy, slot, request, true))
        text_append(text, size, "has another user beside it, and " HANDLES_UNSAFE_REASON " (IgnoreGEMHandleFault=)");
    else if (request_waits_for_unbind(policy, request))
        text_append(text, size, "is free, but a VM's start and work on other GPUs must take turns");
    else if (request->power_level && power_holder)
        text_append(text, size, "is free");
    else
        text_append(text, size, "is kept for a request ahead in line");
    if (device->lease && request->shared && sharing_obstacle(policy, request, slot))
        text_append(text, size, " (%s)", sharing_obstacle(policy, request, slot));
    if (request->power_level && power_holder)
        text_append(text, size, " and %s holds its stable power state",
                    name_told_to(request, &power_holder->request.tenant));
    text_append(text, size, "; ");
}

struct refusal busy_refusal(const struct policy *policy, const struct policy_lease *lease)
{
    enum {
        DEVICES_EXPLAINED = 3
    };
    struct refusal refusal = {.kind = REFUSED_BUSY};

    if (lease->stopped)
        refuse(&refusal, REFUSED_BUSY, "the wait ran out while the process was stopped: try again");
    else if (lease->inside)
        refuse(&refusal, REFUSED_BUSY,
               "your other jobs have the reserved GPUs; try later, give it longer with --wait, or start them all with "
               "--shared");
    else if (tenant_may_have_more(policy, &lease->request, &refusal) &&
             request_outlook(policy, &lease->request, &refusal) == OUTLOOK_GOOD) {
        struct device_set suitable = request_suitable(policy, &lease->request, &policy->listed);
        struct device_set taken = suitable;
        unsigned explained = 0;

        FOR_EACH_DEVICE(slot, &suitable)
            if (policy->devices[slot].step == STEP_IDLE)
                device_set_remove(&taken, slot);
        if (device_set_empty(&taken))
            taken = suitable;
        FOR_EACH_DEVICE(slot, &taken)
            if (explained++ < DEVICES_EXPLAINED)
                explain_busy_device(policy, slot, &lease->request, &refusal);
        text_append(refusal.text, sizeof(refusal.text), "%s%s",
                    lease->request.booked ? "it begins once they are free" : "try later",
                    lease_is_external(lease) || lease->request.booked ? "" : ", or give it longer with --wait");
    }
    return refusal;
}
