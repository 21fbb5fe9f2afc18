/* The bus interface: the size of VRAM, and the window on the registers beyond the BAR. */
#include "rx7900xtx.h"
#include "tests/emulator/blocks/blocks.h"
#include "tests/emulator/registers.h"

#include "nbio/nbio_4_3_0_offset.h"

#define NBIO(name) REGISTER(gpu, NBIF, 0, name)

static uint32_t read_indexed(struct gpu *gpu, unsigned)
{
    return register_read(gpu, *register_at(gpu, NBIO(BIF_BX_PF0_RSMU_INDEX)) / 4);
}

static void write_indexed(struct gpu *gpu, unsigned, uint32_t value)
{
    register_write(gpu, *register_at(gpu, NBIO(BIF_BX_PF0_RSMU_INDEX)) / 4, value);
}

void nbio_4_3_attach(struct gpu *gpu)
{
    vram_window_attach(gpu);
    on_read(gpu, NBIO(BIF_BX_PF0_RSMU_DATA), read_indexed, 0);
    on_write(gpu, NBIO(BIF_BX_PF0_RSMU_DATA), write_indexed, 0);
    register_constant(gpu, NBIO(RCC_DEV0_EPF0_RCC_CONFIG_MEMSIZE), gpu->vram_bytes / MIB);
}
