/* The driver may clear a buffer when it is made and when it is freed. But it drops a discardable one that is in
 * another's way without a wipe, and at its next use gives it free VRAM as that is (ttm_bo_pipeline_gutting). One such
 * buffer, nearly as large as VRAM, both plants the pattern and finds it. An older driver would bring it back through
 * as much system memory, but gives a new buffer free VRAM as that is. */
#include "daemon/host/gpu/vram_canary.h"

#include "daemon/host/gpu/gds.h"

#include <errno.h>
#include <sys/param.h>
#include <xf86drm.h>

enum {
    PATCHES = 32,
    SAMPLES = 8192, /* a patch reaches from one sample to the next, since the buffer may come back shifted */
    GRAIN = 2 << 20,
    SLACK = 32 << 20,
    FIRST_CLEARING_DRM_MINOR = 59,
};

static uint64_t stride(const struct vram_canary *canary)
{
    return canary->size / SAMPLES / GPU_PAGE * GPU_PAGE;
}

static int allocate(struct vram_canary *canary, struct error *error)
{
    return submitter_allocate(&canary->submitter, AMDGPU_GEM_DOMAIN_VRAM,
                              AMDGPU_GEM_CREATE_DISCARDABLE | AMDGPU_GEM_CREATE_NO_CPU_ACCESS, canary->size,
                              &canary->handle, error);
}

static int renew_on_older_driver(struct vram_canary *canary, struct error *error)
{
    drmVersionPtr version = drmGetVersion(canary->submitter.fd);
    bool older = !version || version->version_minor < FIRST_CLEARING_DRM_MINOR;

    drmFreeVersion(version);
    if (!older)
        return 0;
    submitter_free(&canary->submitter, canary->handle);
    return allocate(canary, error);
}

static int discard(const struct vram_canary *canary, struct error *error)
{
    struct vram_usage usage;
    uint32_t handle;
    int r = submitter_vram(&canary->submitter, &usage, error);

    if (r == 0)
        r = submitter_allocate(&canary->submitter, AMDGPU_GEM_DOMAIN_VRAM, AMDGPU_GEM_CREATE_NO_CPU_ACCESS,
                               usage.room + GRAIN, &handle, error);
    if (r == 0)
        submitter_free(&canary->submitter, handle);
    return r;
}

/* The buffer's page tables go with its mapping, or the wipe would take them for somebody's memory. */
static int run_and_discard(struct vram_canary *canary, uint64_t address, struct error *error)
{
    struct submitter *submitter = &canary->submitter;
    int r = submitter_map(submitter, AMDGPU_VA_OP_MAP, canary->handle, address, canary->size, error);

    if (r == 0)
        r = submitter_start(submitter, AMDGPU_HW_IP_DMA, canary->handle, error);
    if (r == 0)
        r = submitter_wait(submitter, error);
    if (r == 0)
        r = submitter_map(submitter, AMDGPU_VA_OP_UNMAP, canary->handle, address, canary->size, error);
    if (r == 0)
        r = submitter_start(submitter, AMDGPU_HW_IP_DMA, 0, error);
    if (r == 0)
        r = submitter_wait(submitter, error);
    return r < 0 ? r : discard(canary, error);
}

int vram_canary_plant(struct vram_canary *canary, const char *root, const struct gpu *gpu, uint32_t pattern,
                      struct error *error)
{
    struct submitter *submitter = &canary->submitter;
    struct vram_usage usage = {0};
    int r = submitter_open(submitter, root, gpu, NULL, error);

    canary->pattern = pattern;
    if (r == 0)
        r = submitter_vram(submitter, &usage, error);
    if (r == 0)
        r = gds_fill(submitter, pattern, error);
    if (r < 0 || usage.room < 4 * (uint64_t)SLACK) /* as on an APU with none of its own */
        return MIN(r, 0);
    canary->size = (usage.room - usage.room / 256 - SLACK) / GRAIN * GRAIN;
    r = allocate(canary, error);
    if (r < 0)
        return r;
    uint64_t address = submitter_reserve(submitter, canary->size);
    for (uint64_t i = 0; i < PATCHES; i++)
        submitter_add_fill(submitter, address + (2 * i + 1) * (SAMPLES / PATCHES / 2) * stride(canary), stride(canary),
                           pattern);
    return run_and_discard(canary, address, error);
}

int vram_canary_find(struct vram_canary *canary, struct vram_canary_found *found, struct error *error)
{
    struct submitter *submitter = &canary->submitter;
    int words = gds_find(submitter, canary->pattern, error);
    uint64_t copies;

    *found = (struct vram_canary_found){.gds = (uint64_t)MAX(words, 0)};
    if (words < 0 || !canary->size)
        return MIN(words, 0);
    uint64_t count = canary->size / stride(canary);
    uint64_t address = submitter_reserve(submitter, canary->size);
    const uint32_t *samples = submitter_results(submitter, count, &copies);
    for (uint64_t i = 0; i < count; i++)
        submitter_add_copy_word(submitter, copies + 4 * i, address + i * stride(canary));
    int r = renew_on_older_driver(canary, error);
    if (r == 0)
        r = run_and_discard(canary, address, error);
    for (uint64_t i = 0; r == 0 && i < count; i++)
        found->vram += samples[i] == canary->pattern;
    return r;
}

void vram_canary_close(struct vram_canary *canary)
{
    submitter_close(&canary->submitter);
}
