/* The search for a device's holders, as the tasks that must have the device to themselves make it. */
#pragma once

#include "common/base/error.h"
#include "daemon/host/holders/holders.h"

enum {
    HOLDERS_SETTLE_MS = 2000
};

/* Waits up to `settle_ms` for what the kernel is still tearing down. A verdict that is not made again needs that wait:
 * a helper that opened KFD for any GPU, and has just exited, leaves a context on every GPU for a moment. */
int holders_find_settled(const struct holder_search *search, uint64_t settle_ms, struct holders *holders,
                         struct error *error);

/* The reason that status gives for a device that has those holders. */
void holders_explain(const struct holders *holders, struct error *reason);
