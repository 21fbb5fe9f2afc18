/* Which devices would serve a request, and why the others would not. Who has a device now is not considered. */
#pragma once

#include "daemon/policy/model/model.h"

enum outlook {
    OUTLOOK_GOOD,
    OUTLOOK_STALLED,  /* not until an admin acts */
    OUTLOOK_HOPELESS, /* not under this configuration */
};

/* Whether the request could ever be served. `refusal` says why not. */
enum outlook request_outlook(const struct policy *policy, const struct request *request, struct refusal *refusal);

/* Whether a device of the request's pool would serve it. `refusal` says why not, and may be NULL. */
bool request_suits(const struct policy *policy, const struct request *request, unsigned slot, struct refusal *refusal);
struct device_set request_suitable(const struct policy *policy, const struct request *request,
                                   const struct device_set *among);

/* Chooses devices that are alike and close together. False if `suitable` has too few. */
bool request_pick(const struct policy *policy, const struct request *request, const struct device_set *suitable,
                  struct device_set *picked);

/* The same, preferring the devices with the fewest leases. */
bool request_pick_least_used(const struct policy *policy, const struct request *request,
                             const struct device_set *suitable, struct device_set *picked);

/* The request could be served, but not without some of these devices. */
bool request_depends_on(const struct policy *policy, const struct request *request, const struct device_set *devices);

/* What keeps any new tenant off a device although its state does not show that, for a scheduler that picks devices by
 * itself. The device's own lease or hand-over is no obstacle, but a neighbour's lease can be. True fills in `why`. */
bool device_has_obstacle(const struct policy *policy, unsigned slot, struct refusal *why);
