#include "daemon/host/gpu/gds.h"

#include "common/base/scope.h"
#include "daemon/host/gpu/isolation.h"

/* The command processor's DMA_DATA packet, as gfx_v9_0_do_edc_gds_workarounds sends it. */
#define DMA_DATA (3U << 30 | 5 << 16 | 0x50 << 8)
#define WAIT_FOR_END (1U << 31)

enum {
    WORD_TO_GDS = 2 << 29 | 1 << 20,
    GDS_TO_MEMORY = 1 << 29 | 3 << 20,
    AFTER_EARLIER_WRITES = 1 << 30,
};

static int size_of(const struct submitter *submitter, struct error *error)
{
    struct drm_amdgpu_info_gds gds;
    int r = submitter_query(submitter, AMDGPU_INFO_GDS_CONFIG, &gds, sizeof(gds), error);

    return r < 0 ? r : (int)gds.gds_total_size;
}

/* A buffer as large as GDS can only lie on all of GDS. */
static int transfer(struct submitter *submitter, uint32_t route, uint32_t from, uint64_t to, int size,
                    struct error *error)
{
    const uint32_t packet[] = {DMA_DATA,
                               WAIT_FOR_END | route,
                               from,
                               0,
                               (uint32_t)to,
                               (uint32_t)(to >> 32),
                               AFTER_EARLIER_WRITES | (uint32_t)size};
    uint32_t handle;
    AUTO_CLOSE int held = isolation_hold(submitter->root, submitter->gpu, &submitter->gpu->partitions[0], error);
    int r = held < 0 ? held : submitter_allocate(submitter, AMDGPU_GEM_DOMAIN_GDS, 0, (uint64_t)size, &handle, error);

    if (r < 0)
        return r;
    submitter_add(submitter, packet, COUNT_OF(packet));
    r = submitter_start(submitter, AMDGPU_HW_IP_COMPUTE, handle, error);
    if (r == 0)
        r = submitter_wait(submitter, error);
    submitter_free(submitter, handle);
    return r;
}

int gds_fill(struct submitter *submitter, uint32_t word, struct error *error)
{
    int size = size_of(submitter, error);
    int r = size > 0 ? transfer(submitter, WORD_TO_GDS, word, 0, size, error) : 0;

    return r < 0 ? r : size;
}

int gds_find(struct submitter *submitter, uint32_t word, struct error *error)
{
    int size = size_of(submitter, error);
    uint64_t address;
    int count = 0;

    if (size <= 0)
        return size;
    const uint32_t *copy = submitter_results(submitter, (size_t)size / 4, &address);
    int r = transfer(submitter, GDS_TO_MEMORY, 0, address, size, error);
    for (int i = 0; r == 0 && i < size / 4; i++)
        count += copy[i] == word;
    return r < 0 ? r : count;
}
