/* The bus interface: a window on the registers beyond the BAR, and how the GPU is partitioned. */
#include "mi300x.h"
#include "tests/emulator/blocks/blocks.h"
#include "tests/emulator/registers.h"

#include "nbio/nbio_7_9_0_offset.h"
#include "nbio/nbio_7_9_0_sh_mask.h"

#define NBIO(name) REGISTER(gpu, NBIF, 0, name)
#define NPS1 (1U << 0)
#define NPS4 (1U << 3)

static uint64_t indexed_register(struct gpu *gpu)
{
    return register_pair(gpu, NBIO(BIF_BX0_PCIE_INDEX2), NBIO(BIF_BX0_PCIE_INDEX2_HI)) / 4;
}

static uint32_t read_indexed(struct gpu *gpu, unsigned)
{
    return register_read(gpu, indexed_register(gpu));
}

static void write_indexed(struct gpu *gpu, unsigned, uint32_t value)
{
    register_write(gpu, indexed_register(gpu), value);
}

/* As enum amdgpu_gfx_partition: SPX, DPX, TPX, QPX, CPX. */
static uint32_t read_partition_mode(struct gpu *gpu, unsigned)
{
    unsigned mode = gpu->partition_xccs == 1 ? 4 : MI300X_XCCS / gpu->partition_xccs - 1;

    return WITH_FIELD(BIF_BX_PF0_PARTITION_COMPUTE_STATUS, PARTITION_MODE, mode);
}

void nbio_7_9_attach(struct gpu *gpu)
{
    vram_window_attach(gpu);
    on_read(gpu, NBIO(BIF_BX0_PCIE_DATA2), read_indexed, 0);
    on_write(gpu, NBIO(BIF_BX0_PCIE_DATA2), write_indexed, 0);
    on_write(gpu, NBIO(BIF_BX0_REMAP_HDP_MEM_FLUSH_CNTL), hdp_remap_flush_register, 0);
    on_read(gpu, NBIO(BIF_BX_PF0_PARTITION_COMPUTE_STATUS), read_partition_mode, 0);
    register_constant(gpu, NBIO(RCC_DEV0_EPF0_RCC_CONFIG_MEMSIZE), gpu->vram_bytes / MIB);
    register_constant(gpu, NBIO(BIF_BX_PF0_PARTITION_MEM_CAP), NPS1 | NPS4);
    register_constant(gpu, NBIO(BIF_BX_PF0_PARTITION_MEM_STATUS),
                      WITH_FIELD(BIF_BX_PF0_PARTITION_MEM_STATUS, NPS_MODE, NPS1));
    /* Drivers after 6.12 look here for the revision. */
    register_constant(gpu, NBIO(RCC_STRAP0_RCC_DEV0_EPF0_STRAP0),
                      WITH_FIELD(RCC_STRAP0_RCC_DEV0_EPF0_STRAP0, STRAP_ATI_REV_ID_DEV0_F0, 1));
}
