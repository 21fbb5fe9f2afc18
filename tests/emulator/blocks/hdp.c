/* Counts flushes of the host data path. The driver chooses where the register for them appears, so that it can give a
 * process that page alone (nbio_v7_9_remap_hdp_registers). The cache itself is not emulated. */
#include "tests/emulator/blocks/blocks.h"
#include "tests/emulator/registers.h"

static void flush(struct gpu *gpu, unsigned, uint32_t)
{
    gpu->hdp_flushes++;
}

void hdp_remap_flush_register(struct gpu *gpu, unsigned, uint32_t byte_offset)
{
    on_write(gpu, byte_offset / 4, flush, 0);
}
