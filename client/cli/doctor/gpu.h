/* The checks of one GPU: its mode, state, nodes, cleaning, isolation, power and memory. */
#pragma once

#include "client/cli/doctor/examination.h"

void examine_gpu(struct examination *examination, uint32_t index);
