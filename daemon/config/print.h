/* The configuration as it is understood, for --check-config. */
#pragma once

#include "daemon/config/config.h"

#include <stdio.h>

/* Writes every setting in the file's own syntax. */
void config_print(const struct config *config, FILE *out);
