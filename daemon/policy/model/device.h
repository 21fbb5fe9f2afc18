/* Questions about one device, which is a whole GPU or one of its partitions: its state, and what cleaning it needs.
 * Where a function takes a `refusal`, a false answer fills it in, unless it is NULL. */
#pragma once

#include "daemon/policy/model/model.h"

/* As users are shown it. */
enum device_state {
    STATE_READY,
    STATE_LEASED,
    STATE_DRAINING,
    STATE_CLEANING,
    STATE_QUARANTINED,
    STATE_OCCUPIED,
    STATE_OFFLINE,
};

enum device_state device_state(const struct policy_device *device);
const char *device_reason(const struct policy_device *device); /* "" for none */

/* The driver has the device, and the configuration does not ignore it. */
bool device_is_online(const struct policy_device *device);

/* A virtual machine's lease has the device, under whichever driver. */
bool device_is_with_vm(const struct policy_device *device);

/* Another driver has the device, and no lease has: only a virtual machine can take it as it is. */
bool device_is_detached(const struct policy_device *device);

/* Another driver has taken the device, and that is not yet booked to anybody. */
bool device_begins_spell(const struct policy_device *device);

/* The gate refuses an open without a lease. */
bool device_is_fenced(const struct policy *policy, const struct policy_device *device);

/* The device can be granted now. */
bool device_is_free(const struct policy_device *device);

/* The device is free, or in a hand-over that nothing has been seen to hold up. */
bool device_is_nearly_free(const struct policy_device *device);

/* Only the request's own tenant occupies the device, and with no lease. */
bool device_may_be_adopted(const struct policy_device *device, const struct request *request);

bool device_has_vram(const struct policy_device *device, uint64_t bytes);
bool device_has_target(const struct policy_device *device, const struct request *request);
bool device_can_begin_jobs(const struct policy_device *device, struct refusal *refusal);

/* The device has a way of cleaning that its Clean= accepts. */
bool device_has_cleaner(const struct policy_device *device);
bool device_may_clean(const struct policy_device *device);
bool device_needs_clean(const struct policy_device *device);
bool policy_may_order_clean(const struct policy_device *device, struct refusal *refusal);

/* The device goes to another tenant only once it has been cleaned. */
bool device_must_be_clean(const struct policy *policy, const struct policy_device *device);
bool device_holds_anothers_data(const struct policy_device *device, uint64_t tenant_id);

/* The device is leased, and its leases are shared ones. */
bool device_is_shared(const struct policy_device *device);

/* Different tenants are on the device, and only enforce_isolation keeps them apart. */
bool device_needs_kernel_isolation(const struct policy_device *device);

/* A second tenant has been let in beside the first. */
bool device_has_had_strangers(const struct policy_device *device);

/* The listed devices of this slot's GPU, including its own. */
struct device_set devices_of_gpu(const struct policy *policy, unsigned slot);
