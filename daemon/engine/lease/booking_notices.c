#include "daemon/engine/lease/booking_notices.h"

#include "common/base/calendar.h"
#include "common/base/quantity.h"
#include "daemon/engine/core/leases.h"
#include "daemon/policy/model/refusal.h"

#include <inttypes.h>

static struct time_text clock_text(const struct lease *lease, uint64_t time)
{
    return time_format(wall_time(time), wall_time(lease->engine->policy->now));
}

static void tell_cut(struct lease *lease)
{
    const struct policy *policy = lease->engine->policy;
    const struct policy_lease *model = &lease->model;
    const struct lease *booking = lease_find(lease->engine->state, model->booking.cut_by);
    char gpus[REASON_SIZE / 2];

    if (!booking)
        return;

    struct device_set booked = device_set_both(&model->devices, &booking->model.request.named);
    devices_describe(policy, &booked, gpus, sizeof(gpus));
    const char *name = name_told_to(&model->request, &booking->model.request.tenant);
    if (lease_is_cut_short(model))
        lease_notify(lease, "%s has come for the booking of %s, so this lease ends at %s, and its processes with it",
                     name, gpus, clock_text(lease, model->expires_at).text);
    else
        lease_notify(lease, "%s has booked %s from %s: if they come for it, this lease ends with %s of notice", name,
                     gpus, clock_text(lease, booking->model.request.starts_at).text,
                     duration_format(policy->settings.warn_before).text);
}

void booking_tell(struct lease *lease)
{
    const struct policy *policy = lease->engine->policy;
    const struct policy_lease *model = &lease->model;
    char gpus[REASON_SIZE / 2];
    char lapse[96] = "";

    if (booking_is_pending(model) && booking_has_clear_way(policy, model))
        lease_notify(lease,
                     "your booking %" PRIu64
                     " is due, and its GPUs are in use: `gpuvalet run` claims them, and gives the jobs there %s to end",
                     model->id, duration_format(policy->settings.warn_before).text);
    else if (booking_is_pending(model))
        lease_notify(lease, "your booking %" PRIu64 " cannot begin yet: %s", model->id, model->ending.text);
    if (model->state != LEASE_ACTIVE)
        return;
    if (!model->request.booked) {
        tell_cut(lease);
        return;
    }
    devices_describe(policy, &model->devices, gpus, sizeof(gpus));
    if (booking_lapses_at(policy, model) < model->expires_at)
        TEXT_FORMAT(lapse, "; it lapses unless you use it within %s",
                    duration_format(policy->settings.booking_lapse).text);
    lease_notify(lease, "your booking has begun: you have %s until %s%s", gpus,
                 clock_text(lease, model->expires_at).text, lapse);
}

void booking_tell_time_back(struct lease *lease)
{
    const struct policy_lease *model = &lease->model;

    if (model->state != LEASE_ACTIVE)
        return;
    if (model->booking.cut_by)
        tell_cut(lease);
    else
        lease_notify(
            lease, "the booking that could have ended lease %" PRIu64 " no longer needs its GPUs, so the lease goes on",
            model->id);
}
