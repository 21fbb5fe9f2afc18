/* The global data share: up to 64 KiB on the chip, which the driver hands to DRM clients as it finds it. Neither the
 * kernel's cleaner nor a KFD shader reaches it. Each of these returns a count, which is 0 on a GPU without one. */
#pragma once

#include "daemon/host/gpu/submit.h"

/* The bytes written. */
int gds_fill(struct submitter *submitter, uint32_t word, struct error *error);

/* The words that equal `word`. */
int gds_find(struct submitter *submitter, uint32_t word, struct error *error);
