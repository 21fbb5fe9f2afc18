/* The kernel's lockdown, as far as it concerns the gate. */
#pragma once

#include "common/base/file.h"

#include <stdbool.h>
#include <string.h>

#define LOCKDOWN_CAUSE "the kernel has lockdown=confidentiality, under which the gate may not read the calling task"
#define LOCKDOWN_REMEDY "boot with lockdown=integrity, or set Enforce=no"

static inline bool lockdown_keeps_gate_out(const char *root)
{
    char levels[64] = "";

    file_read(levels, sizeof(levels), "%s/sys/kernel/security/lockdown", root);
    return strstr(levels, "[confidentiality]");
}
