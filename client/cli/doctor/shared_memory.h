/* Checks whether a kernel on one GPU can use plain malloc memory. */
#pragma once

#include "client/cli/doctor/examination.h"

void examine_shared_memory(struct examination *examination, uint32_t index);
