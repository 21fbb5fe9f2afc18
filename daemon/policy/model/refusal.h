/* The texts that tell a tenant why a request failed or a lease ended. They are cut to fit, and a tenant in a
 * container learns nothing of other tenants from them. */
#pragma once

#include "daemon/policy/model/model.h"

#include <stddef.h>

/* `from` may be `text` itself. */
void reason_set(char *text, size_t size, const char *from);

/* Always returns false. `refusal` may be NULL. */
bool refuse(struct refusal *refusal, enum refusal_kind kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The name or the reason, or a stand-in if the request's tenant may not see it. */
const char *name_told_to(const struct request *request, const struct tenant *tenant);
const char *reason_told_to(const struct request *request, const char *reason);

/* Likewise for a reason that may name the device's holders. Only `status` knows whether hidepid= hides those. */
const char *holders_told_to(const struct request *request, const struct policy_device *device, const char *reason);
