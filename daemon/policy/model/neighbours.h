/* Who may have partitions of one GPU at the same time. KFD keeps one table of GEM handles for all partitions, and
 * with the driver's fault a process that opens the GPU itself can take any neighbour's new buffer. Workers take
 * none. */
#pragma once

#include "daemon/policy/model/model.h"

/* Other tenants' partitions keep the request off this partition. Without `now`, a neighbour that is being handed over
 * does not count. */
bool handles_bar(const struct policy *policy, unsigned slot, const struct request *request, bool now);

/* The GPU's other partitions have no lease and no holder. */
bool neighbours_are_idle(const struct policy *policy, unsigned slot);
