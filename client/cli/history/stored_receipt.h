/* Reads a receipt as the history keeps it: a JSON object whose fields have the schema's names. */
#pragma once

#include "client/cli/history/reader.h"

/* NULL where there is none, or it is damaged. */
Wire__GpuReceipt *past_receipt(const struct past_gpu *gpu, struct arena *arena);
