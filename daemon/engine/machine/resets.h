/* Acts on the resets, resumes, memory errors and partition switches in the kernel's log, those that came while no
 * daemon ran too. */
#pragma once

#include "daemon/engine/core/engine.h"

/* After the stored state is read, and before the first discovery. */
int resets_open(struct engine *engine);
void resets_close(struct engine *engine);

/* Once devices and leases are known, and before anything is granted. */
void resets_start(struct engine *engine);

/* After the policy's actions have been carried out, so that a kill between the two only has the log read again. */
void resets_store_position(struct engine *engine);
