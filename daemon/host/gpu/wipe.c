/* The driver chooses where a buffer lies, so only holding all of free VRAM at once reaches all of it. Its own count of
 * the bytes in use then says how much that was. */
#include "daemon/host/gpu/wipe.h"

#include "common/base/clock.h"
#include "common/base/scope.h"
#include "daemon/host/gpu/gds.h"

#include <poll.h>
#include <sys/param.h>

enum {
    CHUNK = 1 << 30,
    LARGE_PAGE = 2 << 20, /* also what one page table maps */
    SMALL_CHUNKS = 16 << 20,
    TABLES_PER_DIRECTORY = 512,
    TABLES_MAX = 8 * TABLES_PER_DIRECTORY,
    OPEN_FILES_BYTES = 256 << 10, /* the first page tables of a dozen open files, such as KFD's own and ours */
    SETTLE_MS = 2000,
    SETTLE_BYTES_PER_MS = 8 << 20,
    PAUSE_MS = 10,
};

/* The driver frees memory from a work queue, after any wipe of its own. This waits for as long as the use falls, and
 * between two steps for as long as such a wipe of the rest may take. */
static int await_frees(const struct submitter *submitter, uint64_t unpinned, struct vram_usage *usage,
                       struct error *error)
{
    uint64_t least = UINT64_MAX;

    for (uint64_t since = 0;; poll(NULL, 0, PAUSE_MS)) {
        int r = submitter_vram(submitter, usage, error);
        if (usage->used < least) {
            least = usage->used;
            since = monotonic_ms();
        }
        if (r < 0 || usage->used <= usage->pinned + unpinned ||
            monotonic_ms() - since >= SETTLE_MS + (usage->used - usage->pinned) / SETTLE_BYTES_PER_MS)
            return r;
    }
}

/* A buffer that does not fit evicts another. amdgpu_vram_mgr_new wants whole large pages for one whose size is a
 * multiple of them, and in Linux 6.1 for any that is larger, so the last gaps are filled by small ones. */
static uint64_t chunk_for(uint64_t room)
{
    uint64_t page = (uint64_t)getpagesize();
    uint64_t size = room > SMALL_CHUNKS + LARGE_PAGE ? MIN(room - SMALL_CHUNKS, CHUNK) : MIN(room, LARGE_PAGE);

    size -= size % page;
    return size && size % LARGE_PAGE == 0 ? size - page : size;
}

/* Does not wait, so the engines fill several chunks at once. Whoever else needs memory evicts a discardable buffer
 * first, and without a copy. */
static int fill_chunk(struct submitter *submitter, uint64_t size, struct error *error)
{
    uint64_t address = submitter_reserve(submitter, size);
    uint32_t handle;
    int r = submitter_allocate(submitter, AMDGPU_GEM_DOMAIN_VRAM,
                               AMDGPU_GEM_CREATE_DISCARDABLE | AMDGPU_GEM_CREATE_NO_CPU_ACCESS, size, &handle, error);

    if (r == 0)
        r = submitter_map(submitter, AMDGPU_VA_OP_MAP, handle, address, size, error);
    if (r < 0)
        return r;
    submitter_add_fill(submitter, address, size, 0);
    return submitter_start(submitter, AMDGPU_HW_IP_DMA, handle, error);
}

static uint64_t less(uint64_t bytes, uint64_t taken)
{
    return bytes - MIN(bytes, taken);
}

/* Returns with `usage` as it is afterwards. */
static int fill_free(struct submitter *submitter, uint64_t most, uint64_t their_bytes, uint64_t *filled,
                     struct vram_usage *usage, struct error *error)
{
    for (;;) {
        int r = submitter_vram(submitter, usage, error);
        uint64_t unclaimed = less(their_bytes, less(usage->used, usage->pinned + *filled));
        uint64_t size = chunk_for(MIN(less(usage->room, unclaimed), less(most, *filled)));
        if (r < 0 || size == 0)
            return r;
        r = fill_chunk(submitter, size, error);
        if (r < 0)
            return r;
        *filled += size;
    }
}

static int map_area(const struct submitter *submitter, uint64_t address, uint64_t size, struct error *error)
{
    return submitter_map(submitter, AMDGPU_VA_OP_MAP, submitter->area_handle, address, size, error);
}

static int make_tables(struct submitter *submitter, struct vram_usage *usage, struct error *error)
{
    int r = submitter_start(submitter, AMDGPU_HW_IP_DMA, 0, error);

    return r < 0 ? r : submitter_vram(submitter, usage, error);
}

/* No buffer gets the last 8 MiB that are free, wherever they lie, and as the driver hands out clean blocks first, they
 * are likely to be the dirty ones. Page tables can have them, and amdgpu_vm_pt_clear must write each entry of a new
 * one. So this maps a page at as many distant addresses as there are free pages. */
static int fill_with_tables(struct submitter *submitter, struct vram_usage *usage, struct error *error)
{
    const uint64_t page = (uint64_t)getpagesize();
    const uint64_t base = submitter_reserve(submitter, (uint64_t)TABLES_MAX * LARGE_PAGE);
    int r = 0;

    /* The directories come first, so that each later address costs exactly one page. */
    if (less(usage->total, usage->used) / page < 4 * TABLES_MAX / TABLES_PER_DIRECTORY)
        return 0;
    for (uint64_t table = 0; r == 0 && table < TABLES_MAX; table += TABLES_PER_DIRECTORY)
        r = map_area(submitter, base + table * LARGE_PAGE, page, error);
    if (r == 0)
        r = make_tables(submitter, usage, error);
    uint64_t wanted = less(usage->total, usage->used) / page;
    for (uint64_t table = 1; r == 0 && wanted > 0 && table < TABLES_MAX; table += 2) {
        bool two = wanted > 1 && (table + 1) % TABLES_PER_DIRECTORY != 0; /* by a mapping across their border */
        r = map_area(submitter, base + (table + 1) * LARGE_PAGE - page, two ? 2 * page : page, error);
        wanted -= two ? 2 : 1;
    }
    return r < 0 ? r : make_tables(submitter, usage, error);
}

static int write_all(struct submitter *submitter, struct vram_usage *before, struct wipe *wipe, struct error *error)
{
    struct vram_usage usage = {0};
    uint64_t filled = 0;
    int r = await_frees(submitter, OPEN_FILES_BYTES, before, error);

    if (r == 0)
        r = fill_free(submitter, before->total, 0, &filled, &usage, error);
    if (r == 0)
        r = fill_with_tables(submitter, &usage, error);
    if (r == 0)
        r = submitter_wait(submitter, error);
    if (r < 0)
        return r;
    wipe->wiped = less(usage.used, before->used);
    wipe->disturbed = usage.used < usage.total;
    if (before->used <= before->pinned + OPEN_FILES_BYTES)
        wipe->reserved = before->used;
    r = gds_fill(submitter, 0, error);
    wipe->gds = (uint64_t)MAX(r, 0);
    return MIN(r, 0);
}

static int write_share(struct submitter *submitter, const struct partition *partition, uint64_t their_bytes,
                       struct vram_usage *before, struct wipe *wipe, struct error *error)
{
    struct vram_usage usage;
    int r = submitter_vram(submitter, before, error);
    uint64_t tables = before->total / TABLES_PER_DIRECTORY; /* the most that ours and theirs can come to */

    if (r == 0)
        r = fill_free(submitter, less(partition->vram_bytes, before->pinned + tables), their_bytes + tables,
                      &wipe->wiped, &usage, error);
    if (r == 0)
        r = submitter_wait(submitter, error);
    return r;
}

static int wipe_and_free(const char *root, const struct gpu *gpu, const struct partition *partition,
                         uint64_t their_bytes, struct wipe *wipe, struct error *error)
{
    AUTO_SUBMITTER struct submitter submitter = {0};
    struct vram_usage before = {0};
    struct vram_usage after = {0};
    int r = submitter_open(&submitter, root, gpu, partition, error);

    *wipe = (struct wipe){0};
    if (r == 0)
        r = partition ? write_share(&submitter, partition, their_bytes, &before, wipe, error)
                      : write_all(&submitter, &before, wipe, error);
    if (r < 0)
        return r;
    wipe->total = before.total;
    wipe->reserved = MAX(wipe->reserved, before.pinned);
    wipe->unwiped = less(wipe->total, wipe->reserved + wipe->wiped);
    if (partition) /* a neighbour's allocations would look like ours */
        return 0;
    /* The next tenant is to find the memory free. */
    submitter_close(&submitter);
    r = submitter_open(&submitter, root, gpu, NULL, error);
    if (r == 0)
        r = await_frees(&submitter, less(before.used, before.pinned) + OPEN_FILES_BYTES, &after, error);
    wipe->disturbed |= r == 0 && wipe->unwiped && after.used + OPEN_FILES_BYTES < before.used;
    return r;
}

int wipe_beside(const char *root, const struct gpu *gpu, const struct partition *partition, uint64_t their_bytes,
                struct wipe *wipe, struct error *error)
{
    uint64_t start = monotonic_ms();
    int r = wipe_and_free(root, gpu, partition, their_bytes, wipe, error);

    wipe->took_ms = monotonic_ms() - start;
    return r;
}

int wipe_all(const char *root, const struct gpu *gpu, struct wipe *wipe, struct error *error)
{
    return wipe_beside(root, gpu, NULL, 0, wipe, error);
}
