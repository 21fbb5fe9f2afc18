#include "daemon/policy/model/shared_memory.h"

#include "daemon/policy/model/device.h"
#include "daemon/policy/model/refusal.h"

bool device_suits_memory(const struct policy *policy, const struct request *request, unsigned slot,
                         struct refusal *refusal)
{
    const struct device_facts *facts = &policy->devices[slot].facts;

    if (!request->shared_memory)
        return true;
    if (facts->memory_obstacle[0])
        return refuse(refusal, REFUSED_UNAVAILABLE, "GPU %s cannot use shared system memory: %s. See `gpuvalet doctor`",
                      facts->id, facts->memory_obstacle);
    /* KFD gives a process every GPU that it may open, and one without XNACK denies it to all of them. */
    FOR_EACH_DEVICE(other, &policy->listed) {
        const struct policy_device *device = &policy->devices[other];
        if (device->facts.blocks_xnack && !device_is_fenced(policy, device))
            return refuse(refusal, REFUSED_UNAVAILABLE,
                          "GPU %s cannot use shared system memory while jobs can also open GPU %s, which has no "
                          "XNACK: an admin can fence that one with Mode=managed and Enforce=yes",
                          facts->id, device->facts.id);
    }
    return true;
}
