/* The file modes and seat tags of the GPUs' device nodes. Only udev sets them, so that its own events cannot undo
 * them: the daemon records the wanted state under `directory`, and has udev run its rules again. These calls block. */
#pragma once

#include "common/probe/machine.h"

enum node_access {
    NODES_MANAGED,
    NODES_OPEN,
    NODES_IGNORED
};

/* Call once the gate covers the machine; `access` has an entry for each GPU. Records the wanted states, has udev
 * look again at the nodes that differ, and waits until their modes are right: 70 s at most, if udev is stuck. */
int nodes_publish(const char *directory, const struct machine *machine, const enum node_access *access,
                  struct error *error);

/* Call before the gate goes: brings the distribution's permissions back, until the next nodes_publish. */
int nodes_withdraw(const char *directory, struct error *error);

/* True at most once in a boot: when the GPU's nodes have been closed since udev first saw them. Best called after
 * nodes_publish; while udev is still busy with them, it waits a few seconds at most. */
bool nodes_claim_unused(const char *directory, const struct gpu *gpu);
