/* The checks of the whole host: the kernel, KFD, this process's sandbox and the daemon. */
#pragma once

#include "client/cli/doctor/examination.h"

void examine_host(struct examination *examination);
