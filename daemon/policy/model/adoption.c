#include "daemon/policy/model/adoption.h"

#include "daemon/policy/model/device.h"
#include "daemon/policy/model/fit.h"
#include "daemon/policy/model/limits.h"
#include "daemon/policy/model/power.h"

#include <stddef.h>

bool adoption_pick(const struct policy *policy, const struct request *request, struct device_set *picked)
{
    struct device_set occupied = {0};

    if (!request_kind(request)->adopts)
        return false;
    FOR_EACH_DEVICE(slot, &policy->listed)
        if (device_may_be_adopted(&policy->devices[slot], request) &&
            (!request->power_level || power_is_free(policy, slot)))
            device_set_add(&occupied, slot);
    occupied = request_suitable(policy, request, &occupied);
    return !device_set_empty(&occupied) && request_pick(policy, request, &occupied, picked) &&
           tenant_may_have_more(policy, request, NULL);
}
