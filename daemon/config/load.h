/* Reads the configuration file. */
#pragma once

#include "daemon/config/config.h"

/* A file that is absent gives the defaults unless `required`. A failure names the file, the line and the cause, and
 * leaves `config` as it was. Only local names get their ids. */
int config_load(const char *path, bool required, struct config *config, struct error *error);
