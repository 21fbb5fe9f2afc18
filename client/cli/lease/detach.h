/* `gpuvalet run --detach`: turns the options of `run` into a detached job. */
#pragma once

#include "client/cli/lease/acquire.h"

/* Returns the exit status. */
int run_detached(const struct lease_options *options, char *const *command);
