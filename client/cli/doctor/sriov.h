/* Notes on a GPU that a hypervisor shares out, as its guest sees it and as its host does. */
#pragma once

#include "client/cli/doctor/examination.h"

void examine_sriov(struct examination *examination, uint32_t index);
