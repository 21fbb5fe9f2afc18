#include "daemon/policy/model/describe.h"

#include "common/base/text.h"
#include "daemon/policy/model/refusal.h"

void devices_describe(const struct policy *policy, const struct device_set *devices, char *text, size_t size)
{
    const char *separator = " ";

    reason_set(text, size, device_set_count(devices) == 1 ? "GPU" : "GPUs");
    FOR_EACH_DEVICE(slot, devices) {
        text_append(text, size, "%s%s", separator, policy->devices[slot].facts.id);
        separator = ", ";
    }
}

void request_describe(const struct policy *policy, const struct request *request, char *text, size_t size)
{
    text[0] = '\0';
    if (device_set_empty(&request->named))
        text_append(text, size, "%u GPU%s", request->count, request->count == 1 ? "" : "s");
    else
        devices_describe(policy, &request->named, text, size);
}
