/* Names devices in messages: "GPU 1", "GPUs 0, 1.2", or "2 GPUs" for a request that names none. */
#pragma once

#include "daemon/policy/model/model.h"

#include <stddef.h>

void devices_describe(const struct policy *policy, const struct device_set *devices, char *text, size_t size);
void request_describe(const struct policy *policy, const struct request *request, char *text, size_t size);
