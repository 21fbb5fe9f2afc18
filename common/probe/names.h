/* Fills in the name under which a GPU is sold, from the board or a list of ids. The name is never empty. */
#pragma once

#include "common/probe/gpu.h"

/* Needs `device_id`. */
void name_fill(const char *root, struct gpu *gpu);
