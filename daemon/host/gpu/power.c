#include "daemon/host/gpu/power.h"

#include "daemon/host/gpu/context.h"
#include "daemon/host/gpu/power_saved.h"

#include <amdgpu_drm.h>
#include <errno.h>
#include <string.h>

static const struct {
    const char *name;
    uint32_t pstate;
} profiles[] = {
    [POWER_STANDARD] = {"profile_standard", AMDGPU_CTX_STABLE_PSTATE_STANDARD},
    [POWER_MIN_SCLK] = {"profile_min_sclk", AMDGPU_CTX_STABLE_PSTATE_MIN_SCLK},
    [POWER_MIN_MCLK] = {"profile_min_mclk", AMDGPU_CTX_STABLE_PSTATE_MIN_MCLK},
    [POWER_PEAK] = {"profile_peak", AMDGPU_CTX_STABLE_PSTATE_PEAK},
};

/* The contexts through which this process holds the kernel's lock. */
static struct kernel_lock {
    char pci[PCI_ADDRESS_SIZE];
    struct context context;
} kernel_locks[GPU_MAX];

static struct kernel_lock *kernel_lock_of(const char *pci)
{
    for (size_t i = 0; i < GPU_MAX; i++) {
        if (strcmp(kernel_locks[i].pci, pci) == 0)
            return &kernel_locks[i];
    }
    return NULL;
}

/* Only freeing the context gives the lock up on every kernel. */
static void drop_kernel_lock(const struct gpu *gpu)
{
    struct kernel_lock *lock = kernel_lock_of(gpu->pci);

    if (!lock)
        return;
    context_close(&lock->context);
    lock->pci[0] = '\0';
}

static int set_pstate(amdgpu_context_handle handle, uint32_t pstate)
{
    return amdgpu_cs_ctx_stable_pstate(handle, AMDGPU_CTX_OP_SET_STABLE_PSTATE, pstate, NULL);
}

/* The kernel shows its owner only by refusing others. Asking for the state in force changes nothing. */
static bool others_are_refused(const struct context *context, uint32_t pstate)
{
    amdgpu_context_handle rival;

    if (amdgpu_cs_ctx_create(context->device, &rival) != 0)
        return false;
    bool refused = set_pstate(rival, pstate) == -EBUSY;
    amdgpu_cs_ctx_free(rival);
    return refused;
}

static int take_kernel_lock(const char *root, const struct gpu *gpu, const struct partition *partition,
                            enum power_level level, const struct power_state *before, struct error *error)
{
    struct kernel_lock *lock = kernel_lock_of("");
    uint32_t pstate = profiles[level].pstate;

    if (!lock)
        return error_set(error, -EMFILE, "this process holds too many power locks");
    int r = context_open(root, partition, &lock->context, error);
    if (r)
        return r;
    TEXT_FORMAT(lock->pci, "%s", gpu->pci);
    /* __amdgpu_ctx_set_stable_pstate gives the lock only to a context that changes the state. */
    if (strcmp(before->level, profiles[level].name) == 0)
        r = set_pstate(lock->context.handle, AMDGPU_CTX_STABLE_PSTATE_NONE);
    if (!r)
        r = set_pstate(lock->context.handle, pstate);
    if (r == -EBUSY)
        return error_set(error, r,
                         "a program outside gpuvalet, such as a profiler, holds the stable power state of %s; "
                         "try again when it has ended",
                         gpu->pci);
    if (r)
        return error_set(error, r, "cannot set the power level of %s to %s: %m; see the kernel's log", gpu->pci,
                         profiles[level].name);
    if (!others_are_refused(&lock->context, pstate))
        return error_set(error, -EIO, "the driver set %s on %s but did not lock it; something else may be setting it",
                         profiles[level].name, gpu->pci);
    return 0;
}

/* amdgpu_dpm_force_performance_level skips the level that it last set, which a reset or a resume may have undone. */
static int write_afresh(const char *root, const struct gpu *gpu, const char *level, const struct power_state *before,
                        struct error *error)
{
    int r = strcmp(before->level, level) == 0 ? power_level_write(root, gpu, "auto", error) : 0;

    return r ? r : power_level_write(root, gpu, level, error);
}

static int lock_profile(const char *root, const struct gpu *gpu, const struct partition *partition,
                        enum power_level level, const struct power_state *before, struct power_report *report,
                        struct error *error)
{
    const char *name = profiles[level].name;
    struct power_state now;
    int r = report->kernel_lock ? take_kernel_lock(root, gpu, partition, level, before, error)
                                : write_afresh(root, gpu, name, before, error);

    if (!r)
        r = power_state_read(root, gpu, &now, error);
    if (r)
        return r;
    if (strcmp(now.level, name) != 0)
        return error_set(error, -EIO,
                         "the power level of %s reads %s after %s was set; its driver may not manage its power",
                         gpu->pci, now.level, name);
    TEXT_FORMAT(report->level, "%s", now.level);
    TEXT_FORMAT(report->applied, "%s", now.level);
    return 0;
}

/* The standard clock leaves a tenth in hand, so that the power limit need not lower it under load. */
static uint32_t determinism_clock(enum power_level level, struct clock_range range)
{
    uint32_t standard = (range.max * 9 / 10 + 50) / 100 * 100;

    if (level == POWER_MIN_SCLK)
        return range.min;
    return level == POWER_PEAK || standard < range.min || standard > range.max ? range.max : standard;
}

/* Going through auto shows the chip's own range, and clears a staged memory limit, which smu_v13_0_6_usr_edit_dpm_table
 * would commit as the determinism clock. */
static int lock_determinism(const char *root, const struct gpu *gpu, enum power_level level,
                            const struct power_state *before, struct power_report *report, struct error *error)
{
    struct power_state wanted;

    if (!before->shader.max)
        return error_set(error, -EOPNOTSUPP,
                         "%s has a stable power state only at a set clock, and shows none in "
                         "pp_od_clk_voltage; check that amdgpu.ppfeaturemask allows it",
                         gpu->pci);
    int r = strcmp(before->level, "auto") == 0 ? 0 : power_level_write(root, gpu, "auto", error);
    if (!r)
        r = power_state_read(root, gpu, &wanted, error);
    if (r)
        return r;
    TEXT_FORMAT(wanted.level, "perf_determinism");
    wanted.shader.max = determinism_clock(level, wanted.shader);
    TEXT_FORMAT(report->level, "%s", wanted.level);
    TEXT_FORMAT(report->applied, "%s at %u MHz", wanted.level, wanted.shader.max);
    return power_state_apply(root, gpu, &wanted, error);
}

/* A context needs no privilege, and sets a profile level or auto. */
static bool tenant_could_have_set(const struct gpu *gpu, const struct power_state *state)
{
    return !gpu_is_mi300_class(gpu) && (strcmp(state->level, "auto") == 0 || strncmp(state->level, "profile_", 8) == 0);
}

/* A damaged file has lost the previous level. The driver's default is then the best to go back to. */
static int load(const char *directory, const struct gpu *gpu, struct power_saved *saved, struct error *error)
{
    int r = power_saved_read(directory, gpu, saved, error);

    if (r != -EBADMSG)
        return r;
    *saved = (struct power_saved){.locked = true, .state.level = "auto"};
    return 0;
}

int power_remember(const char *root, const char *directory, const struct gpu *gpu, struct error *error)
{
    struct power_saved saved = {0};

    if (power_is_saved(directory, gpu))
        return 0;
    int r = power_state_read(root, gpu, &saved.state, error);
    if (r)
        return r == -ENOENT ? 0 : r;
    return power_saved_write(directory, gpu, &saved, error);
}

/* If the state cannot be put back, the file stays locked, and the next power_restore tries again. */
static void undo_lock(const char *root, const char *directory, const struct gpu *gpu, const struct power_state *before,
                      const struct power_saved *earlier)
{
    struct power_state now;
    struct error ignored;

    drop_kernel_lock(gpu);
    bool unchanged = power_state_read(root, gpu, &now, &ignored) == 0 && power_state_equal(before, &now);
    if (!unchanged && power_state_apply(root, gpu, before, &ignored) != 0)
        return;
    if (earlier)
        power_saved_write(directory, gpu, earlier, &ignored);
    else
        power_saved_remove(directory, gpu, &ignored);
}

int power_lock(const char *root, const char *directory, const struct gpu *gpu, const struct partition *partition,
               enum power_level level, bool want_kernel_lock, struct power_report *report, struct error *error)
{
    struct power_saved earlier;
    struct power_state before;

    if (level < POWER_STANDARD || level > POWER_PEAK)
        return error_set(error, -EINVAL, "a power lock needs a level: standard, min_sclk, min_mclk or peak");
    drop_kernel_lock(gpu);
    int r = load(directory, gpu, &earlier, error);
    bool was_saved = !r;
    if (!r || r == -ENOENT)
        r = power_state_read(root, gpu, &before, error);
    if (r)
        return r;
    bool keep_earlier = was_saved && (earlier.locked || tenant_could_have_set(gpu, &before));
    struct power_saved saved = {.locked = true, .state = keep_earlier ? earlier.state : before};
    r = power_saved_write(directory, gpu, &saved, error);
    if (r)
        return r;

    /* A refused profile level can leave an older kernel's lock stuck, so MI300 is never asked for a profile level. */
    *report = (struct power_report){.kernel_lock = want_kernel_lock && !gpu_is_mi300_class(gpu)};
    r = gpu_is_mi300_class(gpu) ? lock_determinism(root, gpu, level, &before, report, error)
                                : lock_profile(root, gpu, partition, level, &before, report, error);
    if (r)
        undo_lock(root, directory, gpu, &before, was_saved ? &earlier : NULL);
    return r;
}

bool power_needs_relock(const char *root, const struct gpu *gpu, const struct power_report *report)
{
    struct power_state now;
    struct error error;

    if (gpu_is_asleep(root, gpu))
        return false;
    /* A relock that was cut short leaves auto. */
    return power_state_read(root, gpu, &now, &error) < 0 || strcmp(now.level, report->level) == 0 ||
           strcmp(now.level, "auto") == 0;
}

static int put_back(const char *root, const struct gpu *gpu, const struct power_saved *saved, struct error *error)
{
    struct power_state now;
    int r = power_state_read(root, gpu, &now, error);

    /* Under --root the level is a plain file, which a killed writer can leave empty. */
    if (r == -ENODATA && power_level_write(root, gpu, "auto", error) == 0)
        r = power_state_read(root, gpu, &now, error);
    if (r)
        return r;
    bool differs = !power_state_equal(&saved->state, &now);
    /* A context of ours in another process may still own a profile level, and only a write takes that from it. */
    bool may_be_owned = strncmp(now.level, "profile_", 8) == 0;
    if (saved->locked ? differs || may_be_owned : differs && tenant_could_have_set(gpu, &now))
        return power_state_apply(root, gpu, &saved->state, error);
    return 0;
}

int power_restore(const char *root, const char *directory, const struct gpu *gpu, bool forget, struct error *error)
{
    struct power_saved saved;

    drop_kernel_lock(gpu);
    int r = load(directory, gpu, &saved, error);
    if (r)
        return r == -ENOENT ? 0 : r;
    r = put_back(root, gpu, &saved, error);
    if (r)
        return r;
    if (forget)
        return power_saved_remove(directory, gpu, error);
    if (!saved.locked)
        return 0;
    /* The level is back, so a full disk is no failure: the old file only causes one more restore. */
    saved.locked = false;
    power_saved_write(directory, gpu, &saved, error);
    return 0;
}
