/* Doctor's checks of a GPU's serial number, memory errors and retired pages. */
#pragma once

#include "client/cli/doctor/examination.h"

/* `device` is one of the GPU's, or NULL without the daemon. */
void examine_health(struct examination *examination, uint32_t index, const Wire__Unit *device);
