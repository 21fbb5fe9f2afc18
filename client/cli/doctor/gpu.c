#include "client/cli/doctor/gpu.h"

#include "client/cli/doctor/health.h"
#include "client/cli/doctor/node_access.h"
#include "client/cli/doctor/shared_memory.h"
#include "client/cli/doctor/sriov.h"
#include "client/ipc/words.h"
#include "client/output/describe.h"
#include "common/base/directory.h"

#include <string.h>
#include <sys/stat.h>

#define GIB (UINT64_C(1) << 30)

struct target {
    const char *root;
    const struct gpu *gpu;
    bool kfd_present;
    bool kfd_locked;
    bool enforcing;
    size_t device_count; /* 0 without the daemon */
    const Wire__Unit *devices[PARTITION_MAX];
    Wire__Unit__Mode mode;
    struct gpu_usage usage;
    struct findings *findings;
};

static void check_mode(const struct target *target)
{
    const struct gpu *gpu = target->gpu;
    const char *to_manage =
        format("to fence it, set Mode=managed under [GPU %s] in /etc/gpuvalet/gpuvalet.conf", gpu->pci);
    const char *by_default = target->device_count ? "" : " by default";
    const char *cause = gpu->integrated ? " (it is integrated)" : gpu->drives_display ? " (it drives a display)" : "";

    if (target->mode == WIRE__UNIT__MODE__IGNORE)
        finding_add(target->findings, "mode", SEVERITY_NOTE, "ignore: it is neither leased, fenced nor cleaned",
                    to_manage);
    else if (target->mode == WIRE__UNIT__MODE__OPEN)
        finding_add(target->findings, "mode", SEVERITY_NOTE,
                    format("open%s%s: a lease on it keeps nobody out", by_default, cause), to_manage);
    else if (gpu->drives_display)
        finding_add(target->findings, "mode", SEVERITY_WARNING,
                    "managed, but it has a display, which no compositor can use",
                    format("move the cable, or set Mode=open under [GPU %s] in /etc/gpuvalet/gpuvalet.conf", gpu->pci));
    else
        finding_add(target->findings, "mode", SEVERITY_OK,
                    format("managed%s%s", by_default,
                           gpu->partitioned ? format(", as %u partitions", gpu->partition_count) : ""),
                    NULL);
}

static void check_kfd(const struct target *target)
{
    const struct gpu *gpu = target->gpu;
    const char *remark = gpu->kfd_hidden && target->device_count ? target->devices[0]->remark : gpu->remark;

    if (gpu->kfd_hidden && !target->device_count)
        finding_add(target->findings, "kfd", SEVERITY_UNKNOWN, gpu->remark,
                    "that is normal behind the gate; the daemon can check it");
    else if (remark && remark[0] && target->kfd_present)
        finding_add(target->findings, "kfd", SEVERITY_WARNING, remark, "`journalctl -k -g kfd` says why");
}

static const char *no_cleaning_reason(const struct target *target)
{
    if (target->device_count && target->devices[0]->cleaning_reason)
        return target->devices[0]->cleaning_reason;
    return format("%s; and %s", target->gpu->cleaner_remark, target->gpu->shaders_remark);
}

static void check_canary(const struct target *target)
{
    const Wire__Unit *device = target->device_count ? target->devices[0] : NULL;

    for (size_t i = 1; device && i < target->device_count; i++)
        if (target->devices[i]->canary && target->devices[i]->canary->verdict == WIRE__CANARY__VERDICT__FAILED)
            device = target->devices[i];
    if (!device || !device->canary || !device->canary->detail)
        return;
    const char *text = format("%s: %s", device_verification_word(device), device->canary->detail);
    if (device->canary->verdict == WIRE__CANARY__VERDICT__VERIFIED)
        finding_add(target->findings, "canary", SEVERITY_OK, text, NULL);
    else if (device->canary->verdict == WIRE__CANARY__VERDICT__FAILED)
        finding_add(target->findings, "canary", SEVERITY_WARNING, text,
                    format("update the kernel and amdgpu firmware; `gpuvalet clean %s` tries again", device->id));
    else
        finding_add(target->findings, "canary", SEVERITY_NOTE, text, "`gpuvalet selftest` runs one where it can");
}

static void check_cleaning(const struct target *target)
{
    const struct gpu *gpu = target->gpu;
    const char *upgrade = "use a kernel and amdgpu firmware that clean this chip, where there are any";

    if (gpu->cleaner_works)
        finding_add(target->findings, "cleaning", SEVERITY_OK,
                    "firmware: the driver's cleaner shader wipes LDS and registers", NULL);
    else if (target->device_count ? target->devices[0]->cleaning == WIRE__UNIT__CLEANING__SCRUB : gpu->has_shaders)
        finding_add(target->findings, "cleaning", SEVERITY_WARNING,
                    format("scrub, which cannot write a trap handler's registers: %s", gpu->cleaner_remark), upgrade);
    else
        finding_add(
            target->findings, "cleaning", SEVERITY_WARNING,
            format("none, so one user's data can stay in LDS and registers: %s", no_cleaning_reason(target)),
            target->mode == WIRE__UNIT__MODE__MANAGED
                ? format("%s; or, among users who trust each other, Clean=best-effort hands it on uncleaned", upgrade)
                : upgrade);
}

static void check_isolation(const struct target *target)
{
    const struct gpu *gpu = target->gpu;
    uint32_t on = 0;

    for (uint32_t i = 0; i < gpu->partition_count; i++)
        on += gpu->partitions[i].isolated;
    const char *now = on == 0 ? "off" : on == gpu->partition_count ? "on" : format("on for %u of its partitions", on);
    if (!gpu->has_isolation)
        finding_add(target->findings, "isolation", SEVERITY_NOTE,
                    "the driver offers none, so processes that use it at once can read each other's leftovers",
                    "Linux 6.12 has it for Instinct and Vega, and 6.13 for RDNA");
    else if (!gpu->cleaner_works)
        finding_add(target->findings, "isolation", SEVERITY_NOTE,
                    format("%s now; it makes processes take turns, but cannot clean between them", now),
                    "see cleaning");
    else
        finding_add(target->findings, "isolation", SEVERITY_OK, format("available, and %s now", now), NULL);
}

static void check_power_support(const struct target *target)
{
    const struct gpu *gpu = target->gpu;

    if (!path_exists(GPU_SYSFS "/power_dpm_force_performance_level", target->root, gpu->pci))
        finding_add(target->findings, "power", SEVERITY_NOTE,
                    "the driver shows no power level, so --stable-power fails",
                    "check that amdgpu.dpm is not 0; a virtual function may have none");
    else if (!gpu_is_mi300_class(gpu))
        finding_add(target->findings, "power", SEVERITY_OK, "--stable-power sets a profile level", NULL);
    else if (path_exists(GPU_SYSFS "/pp_od_clk_voltage", target->root, gpu->pci))
        finding_add(target->findings, "power", SEVERITY_OK, "--stable-power sets perf_determinism at a fixed clock",
                    NULL);
    else
        finding_add(target->findings, "power", SEVERITY_NOTE,
                    "there is no pp_od_clk_voltage to set a clock with, so --stable-power fails",
                    "use a driver that has it; a virtual function may have none");
}

static void check_power_level(const struct target *target)
{
    const char *level = target->usage.power_level;
    const Wire__Power *lock = NULL;

    for (size_t i = 0; i < target->device_count && !lock; i++)
        lock = target->devices[i]->power;
    if (lock && lock->overridden)
        finding_add(target->findings, "power", SEVERITY_WARNING,
                    format("another program has set the level to %s under the power lock of %s", lock->overridden,
                           user_name(lock->has_uid, lock->uid, lock->user)),
                    "stop whatever tunes this GPU, such as a fan or overclocking service");
    else if (!lock && level[0] && strcmp(level, "auto") != 0)
        finding_add(target->findings, "power", SEVERITY_NOTE, format("its level is %s, not auto", level),
                    "unless that is meant, write auto to its power_dpm_force_performance_level in sysfs");
}

/* NULL when the node is as it should be. Without a gate the modes are the distribution's, so the only fault is a node
 * that is closed to all but root. */
static const char *node_fault(const struct target *target, const struct drm_node *node)
{
    const char *path = format("/dev/dri/%s%u", node->render ? "renderD" : "card", node->minor);
    bool gated = target->enforcing && target->mode == WIRE__UNIT__MODE__MANAGED;
    struct stat status;

    if (stat(format("%s%s", target->root, path), &status) != 0)
        return format("%s cannot be seen: %m", path);
    mode_t mode = status.st_mode & ALLPERMS;
    if (gated && node->render && (mode & DEFFILEMODE) != DEFFILEMODE)
        return format("%s has mode %04o, not 0666, so ROCm can fail even under a lease", path, mode);
    if (!gated && node->render && !(mode & (S_IRWXG | S_IRWXO)))
        return format("%s is closed to all but root", path);
    return NULL;
}

static void check_nodes(const struct target *target)
{
    const struct gpu *gpu = target->gpu;

    if (target->root[0] && !path_exists("%s/dev/dri", target->root))
        return;
    for (uint32_t i = 0; !target->root[0] && i < gpu->partition_count; i++) {
        struct obstacle obstacle = node_obstacle(format("/dev/dri/renderD%u", gpu->partitions[i].render_minor), false);
        if (!obstacle.of_sandbox)
            continue;
        finding_add(target->findings, "sandbox", SEVERITY_PROBLEM, obstacle.cause, obstacle.remedy);
        return;
    }
    for (uint32_t i = 0; i < gpu->node_count; i++) {
        const char *fault = node_fault(target, &gpu->nodes[i]);
        if (!fault)
            continue;
        finding_add(target->findings, "nodes", SEVERITY_PROBLEM, fault,
                    target->device_count
                        ? "remove any udev rule or script that changes it, and run `sudo udevadm trigger -s drm`"
                        : "start gpuvalet, which opens the nodes behind its gate; `sudo gpuvaletd "
                          "--disarm` brings back the distribution's permissions");
        return;
    }
    finding_add(target->findings, "nodes", SEVERITY_OK,
                target->enforcing && target->mode == WIRE__UNIT__MODE__MANAGED
                    ? "the gate decides who opens them; no group is needed"
                    : "present",
                NULL);
}

static void check_state(const struct target *target, const Wire__Unit *device)
{
    const char *text = format("GPU %s is %s%s%s", device->id, device_state_word(device->state),
                              device->reason ? ": " : "", device->reason ? device->reason : "");

    if (device->state == WIRE__UNIT__STATE__QUARANTINED)
        finding_add(target->findings, "state", SEVERITY_PROBLEM, text,
                    format("remove the cause, then run `sudo gpuvalet clean %s`", device->id));
    else if (device->state == WIRE__UNIT__STATE__OCCUPIED)
        finding_add(target->findings, "state", SEVERITY_WARNING, text,
                    "let that process end, or name it in Exempt= if it is a monitor; the GPU then recovers by itself");
    else if (device->state == WIRE__UNIT__STATE__OFFLINE && target->mode != WIRE__UNIT__MODE__IGNORE)
        finding_add(target->findings, "state", SEVERITY_NOTE, text,
                    target->kfd_locked ? "see the host's kfd"
                                       : format("if it was drained, run `sudo gpuvalet resume %s`", device->id));
}

static bool is_known_idle(const struct target *target)
{
    for (size_t i = 0; i < target->device_count; i++) {
        if (target->devices[i]->state != WIRE__UNIT__STATE__READY || target->devices[i]->n_leases > 0)
            return false;
    }
    return target->device_count > 0;
}

/* An idle GPU may have 1 GiB plus 1% of its VRAM in use, since the driver's own share grows with the VRAM. */
static void check_memory(const struct target *target)
{
    const struct gpu *gpu = target->gpu;
    const char *remedy = "look for a kept buffer in /sys/kernel/debug/dma_buf/bufinfo and for a process in "
                         "/sys/class/kfd/kfd/proc; memory that nobody has comes back only when the driver is rebound";
    uint64_t total = 0;

    for (size_t i = 0; i < target->device_count; i++) {
        const char *stranded = describe_stranded(target->devices[i]);
        if (!stranded)
            continue;
        finding_add(target->findings, "memory", SEVERITY_WARNING, stranded,
                    format("%s; then run `sudo gpuvalet clean %s`", remedy, target->devices[i]->id));
        return;
    }
    for (uint32_t i = 0; i < gpu->partition_count; i++)
        total += gpu->partitions[i].vram_bytes;
    if (target->mode != WIRE__UNIT__MODE__MANAGED || target->usage.vram_used_bytes <= (int64_t)(GIB + total / 100))
        return;
    double used = (double)target->usage.vram_used_bytes / GIB;
    if (is_known_idle(target))
        finding_add(target->findings, "memory", SEVERITY_WARNING,
                    format("%.1f GiB of VRAM is in use, far above idle, with no holder", used), remedy);
    else if (target->device_count == 0)
        finding_add(target->findings, "memory", SEVERITY_UNKNOWN,
                    format("%.1f GiB of VRAM is in use, and only the daemon can tell whether it has a holder", used),
                    format("if no job runs, %s", remedy));
}

static void check_memory_cap(const struct target *target)
{
    if (target->gpu->memory_uncapped)
        finding_add(target->findings, "memory", SEVERITY_WARNING,
                    "one partition can take its neighbours' VRAM, as compute_partition_mem_alloc_mode is ALL",
                    format("write CAPPING to that file in /sys/bus/pci/devices/%s", target->gpu->pci));
}

/* An admin may have resumed only some of its partitions. */
static const Wire__Unit *device_for_health(const struct target *target)
{
    for (size_t i = 0; i < target->device_count; i++)
        if (target->devices[i]->health && target->devices[i]->health->drained)
            return target->devices[i];
    return target->device_count ? target->devices[0] : NULL;
}

static void apply_status(const Wire__Status *status, struct target *target)
{
    for (size_t i = 0; i < status->n_gpus && target->device_count < PARTITION_MAX; i++) {
        if (strcmp(status->gpus[i]->pci, target->gpu->pci) == 0)
            target->devices[target->device_count++] = status->gpus[i];
    }
    target->enforcing = status->enforcing;
    target->kfd_locked = status->kfd_locked;
    if (target->device_count > 0)
        target->mode = target->devices[0]->mode;
}

void examine_gpu(struct examination *examination, uint32_t index)
{
    const struct gpu *gpu = &examination->machine.gpus[index];
    struct target target = {
        .root = examination->root,
        .gpu = gpu,
        .kfd_present = examination->machine.kfd_major != 0,
        .mode = gpu->drives_display || gpu->integrated ? WIRE__UNIT__MODE__OPEN : WIRE__UNIT__MODE__MANAGED,
        .findings = &examination->gpus[index],
    };

    examine_sriov(examination, index);
    if (!gpu->usable) {
        finding_add(
            target.findings, "driver", SEVERITY_NOTE, format("offline: %s", gpu->remark),
            "to lease it, bind it to amdgpu; `journalctl -k -g amdgpu` says why that driver refused it, if it did");
        return;
    }
    if (examination->status)
        apply_status(examination->status, &target);
    gpu_usage_read(target.root, gpu, true, &target.usage);
    check_mode(&target);
    for (size_t i = 0; i < target.device_count; i++)
        check_state(&target, target.devices[i]);
    examine_health(examination, index, device_for_health(&target));
    check_kfd(&target);
    check_nodes(&target);
    check_cleaning(&target);
    check_canary(&target);
    check_isolation(&target);
    check_power_support(&target);
    check_power_level(&target);
    check_memory(&target);
    check_memory_cap(&target);
    examine_shared_memory(examination, index);
}
