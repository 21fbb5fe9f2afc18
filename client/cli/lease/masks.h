/* The variables by which programs hide GPUs from themselves. Each indexes the GPUs that the one before left visible, so
 * an inherited one would hide leased GPUs. */
#pragma once

#define ROCR_MASK "ROCR_VISIBLE_DEVICES"

static const char *const visibility_masks[] = {ROCR_MASK, "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES",
                                               "GPU_DEVICE_ORDINAL"};

#define VISIBILITY_MASK_COUNT (sizeof(visibility_masks) / sizeof(visibility_masks[0]))
