/* The wipes of one admission: one for each of the lease's GPUs whose VRAM may hold anybody else's data. */
#pragma once

#include "daemon/state/lease.h"
#include "daemon/tasks/clean/wipe.h"

struct lease_wipes {
    unsigned count;
    struct lease_wipe {
        struct wiping wiping;
        int result;
        struct error error;
    } each[GPU_SLOTS];
};

/* `wipes` starts zeroed. Adds their time to `timeout_ms`. False, with nothing begun, when the admission must wait. */
bool lease_wipes_begin(struct lease_wipes *wipes, const struct tenancy *tenancy, uint64_t *timeout_ms);

/* Blocks, in a helper whose `wipes` are shared memory. */
int lease_wipes_run(struct lease_wipes *wipes, struct error *error);

void lease_wipes_end(const struct lease_wipes *wipes, struct tenancy *tenancy, bool admitted);

/* The device whose wipe failed the admission, or DEVICE_SLOTS. With `busy` it is not at fault, and the line can wait
 * for it. */
unsigned lease_wipes_culprit(const struct lease_wipes *wipes, const struct tenancy *tenancy, bool *busy);

/* Somebody has used another of its GPUs since they began. */
bool lease_wipes_lack_one(const struct lease_wipes *wipes, const struct tenancy *tenancy);
