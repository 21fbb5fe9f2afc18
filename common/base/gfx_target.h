/* A GPU's target: the name that clang's -mcpu takes for it, such as "gfx942" or "gfx1100". */
#pragma once

#include "common/base/error.h"

#include <stdint.h>

enum {
    GFX_TARGET_SIZE = 16
};

/* From KFD's gfx_target_version, such as 90402. Empty for 0. */
void gfx_target_format(uint32_t version, char target[GFX_TARGET_SIZE]);

/* Takes any case, and blanks around it. NULL gives an empty target, which means any. */
int gfx_target_parse(const char *text, char target[GFX_TARGET_SIZE], struct error *error);
