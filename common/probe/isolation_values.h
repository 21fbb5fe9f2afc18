/* Reads a GPU's enforce_isolation, which has one value for each active partition. */
#pragma once

#include "common/probe/gpu.h"

/* Of newer drivers' other values, none keeps KFD processes apart or runs the cleaner. */
enum {
    ISOLATION_VALUE_OFF = 0,
    ISOLATION_VALUE_ON = 1,
};

/* enforce_isolation, by partition index. Returns how many values it has. */
int isolation_values_read(const char *root, const char *pci, int values[PARTITION_MAX]);
