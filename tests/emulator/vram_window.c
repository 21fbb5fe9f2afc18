/* Three registers that reach all of VRAM. The driver reads the discovery table through them before it has mapped any
 * (amdgpu_device_mm_access). */
#include "tests/emulator/blocks/blocks.h"
#include "tests/emulator/registers.h"

#include "nbio/nbio_7_9_0_offset.h"

#define WINDOW(name) REGISTER(gpu, NBIF, 0, BIF_BX_PF0_MM_##name)

static uint32_t *indexed_vram(struct gpu *gpu)
{
    uint64_t offset = bits(*register_at(gpu, WINDOW(INDEX)), 0, 31) | (uint64_t)*register_at(gpu, WINDOW(INDEX_HI))
                                                                          << 31;

    return (uint32_t *)gpu->vram + offset % gpu->vram_bytes / 4;
}

static uint32_t read_vram(struct gpu *gpu, unsigned)
{
    return *indexed_vram(gpu);
}

static void write_vram(struct gpu *gpu, unsigned, uint32_t value)
{
    *indexed_vram(gpu) = value;
}

void vram_window_attach(struct gpu *gpu)
{
    on_read(gpu, WINDOW(DATA), read_vram, 0);
    on_write(gpu, WINDOW(DATA), write_vram, 0);
}
