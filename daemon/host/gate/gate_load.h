/* Puts the gate's program in the kernel, and takes it out. Once attached, the program stays until gate_detach or a
 * reboot, whatever happens to the daemon. These calls block. */
#pragma once

#include "common/base/error.h"

#include <stdbool.h>

/* Attaches the program, or atomically replaces an attached program; `was_attached` says which. */
int gate_attach(int cgroup_root, bool *was_attached, struct error *error);
int gate_detach(struct error *error);
bool gate_is_attached(void);
