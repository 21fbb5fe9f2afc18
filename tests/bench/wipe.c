/* bench-wipe: times the wipe of the last GPU's VRAM, in the guest. Prints a line for the daemon's own wipe, one for a
 * bare program that fills the same memory once, and one for a bare program that leaves out the last 8 MiB, which the
 * driver gives only to page tables. */
#include "daemon/host/gpu/wipe.h"
#include "common/base/clock.h"
#include "common/base/scope.h"
#include "common/probe/machine.h"
#include "daemon/host/gpu/submit.h"
#include "tests/bench/checked.h"
#include "tests/bench/rounds.h"

#include <sys/param.h>

enum {
    CHUNK = 1 << 30,
    LARGE_PAGE = 2 << 20,
    TABLES = (8 << 20) / GPU_PAGE,
    PAUSE_US = 2000
};

static const struct gpu *gpu;

static uint64_t sample_wipe(void *state)
{
    struct wipe wipe;
    uint64_t start = monotonic_ns();

    (void)state;
    check(wipe_all("", gpu, &wipe, &error), "wipe");
    return monotonic_ns() - start;
}

static struct vram_usage usage_of(const struct submitter *submitter)
{
    struct vram_usage usage;

    check(submitter_vram(submitter, &usage, &error), "ask for the GPU's memory");
    return usage;
}

static void fill_with_buffers(struct submitter *submitter)
{
    for (uint64_t room; (room = usage_of(submitter).room) >= 2 * LARGE_PAGE;) {
        uint64_t size = MIN(room - LARGE_PAGE, CHUNK) / LARGE_PAGE * LARGE_PAGE;
        uint64_t address = submitter_reserve(submitter, size);
        uint32_t handle;

        check(submitter_allocate(submitter, AMDGPU_GEM_DOMAIN_VRAM, AMDGPU_GEM_CREATE_NO_CPU_ACCESS, size, &handle,
                                 &error),
              "allocate");
        check(submitter_map(submitter, AMDGPU_VA_OP_MAP, handle, address, size, &error), "map");
        submitter_add_fill(submitter, address, size, 0);
        check(submitter_start(submitter, AMDGPU_HW_IP_DMA, handle, &error), "fill");
    }
}

/* A mapping across the border of two page tables makes both. */
static void fill_with_tables(struct submitter *submitter)
{
    uint64_t base = submitter_reserve(submitter, (uint64_t)TABLES * LARGE_PAGE);

    for (uint64_t table = 1; table < TABLES; table += 2)
        check(submitter_map(submitter, AMDGPU_VA_OP_MAP, submitter->area_handle, base + table * LARGE_PAGE - GPU_PAGE,
                            2 * GPU_PAGE, &error),
              "map");
    check(submitter_start(submitter, AMDGPU_HW_IP_DMA, 0, &error), "make the page tables");
}

/* The driver frees memory from a work queue, which must not fall on the next sample. */
static void await_free(uint64_t used_before)
{
    AUTO_SUBMITTER struct submitter submitter = {0};

    check(submitter_open(&submitter, "", gpu, NULL, &error), "open the GPU");
    while (usage_of(&submitter).used > used_before + LARGE_PAGE / 8)
        usleep(PAUSE_US);
}

static uint64_t sample_bare(void *with_tables)
{
    struct submitter submitter = {0};
    uint64_t start = monotonic_ns();

    check(submitter_open(&submitter, "", gpu, NULL, &error), "open the GPU");
    uint64_t used_before = usage_of(&submitter).used;
    fill_with_buffers(&submitter);
    if (with_tables)
        fill_with_tables(&submitter);
    check(submitter_wait(&submitter, &error), "wait");
    submitter_close(&submitter);
    uint64_t took = monotonic_ns() - start;
    await_free(used_before);
    return took;
}

int main(void)
{
    static struct machine machine;
    const struct contender contenders[] = {
        {sample_wipe, NULL, NULL}, {sample_bare, "", NULL}, {sample_bare, NULL, NULL}};

    if (access("/opt/gpuvalet/machine", F_OK) < 0)
        errx(64, "this takes all of a GPU's memory, and runs only in the guest: use ./dev bench wipe");
    check(machine_probe("", &machine, &error), "find the GPUs");
    gpu = &machine.gpus[machine.gpu_count - 1];
    rounds_run((struct plan){.rounds = 5, .warm_up = 1, .samples = 3}, contenders, COUNT_OF(contenders));
    return 0;
}
