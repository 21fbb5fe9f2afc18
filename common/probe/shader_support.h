/* Fills in whether this build has gpuvalet's own shaders for a GPU. */
#pragma once

#include "common/probe/kfd_view.h"

/* `entry` may be NULL. */
void shader_support_fill(const struct kfd_entry *entry, struct gpu *gpu);
