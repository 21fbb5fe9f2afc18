/* The global data share: up to 64 KiB on the chip, which the driver hands to DRM clients uncleared. Neither the
 * kernel's cleaner nor a KFD shader reaches it. Each function returns a count, which is 0 on a GPU without GDS, or a
 * negative errno. */
#pragma once

#include "daemon/host/gpu/submit.h"

/* Returns how many bytes it wrote. */
int gds_fill(struct submitter *submitter, uint32_t word, struct error *error);

/* Returns how many words equal `word`. */
int gds_find(struct submitter *submitter, uint32_t word, struct error *error);
