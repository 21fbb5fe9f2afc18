/* What holds for one GPU. */
#include "client/cli/doctor/examination.h"

#include "client/cli/doctor/node_access.h"
#include "client/ipc/words.h"
#include "client/output/describe.h"
#include "common/base/directory.h"

#include <string.h>
#include <sys/stat.h>

#define GIB (UINT64_C(1) << 30)

struct subject {
    const char *root;
    const struct gpu *gpu;
    bool kfd_present;
    bool kfd_locked;
    bool enforcing;
    size_t unit_count; /* 0 without the daemon */
    const Wire__Unit *units[PARTITION_MAX];
    Wire__Unit__Mode mode;
    struct gpu_usage usage;
    struct findings *findings;
};

static void check_mode(const struct subject *subject)
{
    const struct gpu *gpu = subject->gpu;
    const char *to_manage =
        format("to fence it, set Mode=managed under [GPU %s] in /etc/gpuvalet/gpuvalet.conf", gpu->pci);
    const char *by_default = subject->unit_count ? "" : " by default";
    const char *cause = gpu->integrated ? " (it is integrated)" : gpu->drives_display ? " (it drives a display)" : "";

    if (subject->mode == WIRE__UNIT__MODE__IGNORE)
        finding_add(subject->findings, "mode", SEVERITY_NOTE, "ignore: it is neither leased, fenced nor cleaned",
                    to_manage);
    else if (subject->mode == WIRE__UNIT__MODE__OPEN)
        finding_add(subject->findings, "mode", SEVERITY_NOTE,
                    format("open%s%s: a lease on it keeps nobody out", by_default, cause), to_manage);
    else if (gpu->drives_display)
        finding_add(subject->findings, "mode", SEVERITY_WARNING,
                    "managed, but it has a display, which no compositor can use",
                    format("move the cable, or set Mode=open under [GPU %s] in /etc/gpuvalet/gpuvalet.conf", gpu->pci));
    else
        finding_add(subject->findings, "mode", SEVERITY_OK,
                    format("managed%s%s", by_default,
                           gpu->partitioned ? format(", as %u partitions", gpu->partition_count) : ""),
                    NULL);
}

static void check_kfd(const struct subject *subject)
{
    const struct gpu *gpu = subject->gpu;
    const char *remark = gpu->kfd_hidden && subject->unit_count ? subject->units[0]->remark : gpu->remark;

    if (gpu->kfd_hidden && !subject->unit_count)
        finding_add(subject->findings, "kfd", SEVERITY_UNKNOWN, gpu->remark,
                    "that is normal behind the gate; the daemon can check it");
    else if (remark && remark[0] && subject->kfd_present)
        finding_add(subject->findings, "kfd", SEVERITY_WARNING, remark, "`journalctl -k -g kfd` says why");
}

static const char *why_none(const struct subject *subject)
{
    if (subject->unit_count && subject->units[0]->cleaning_reason)
        return subject->units[0]->cleaning_reason;
    return format("%s; and %s", subject->gpu->cleaner_remark, subject->gpu->shaders_remark);
}

static void check_canary(const struct subject *subject)
{
    const Wire__Unit *unit = subject->unit_count ? subject->units[0] : NULL;

    for (size_t i = 1; unit && i < subject->unit_count; i++)
        if (subject->units[i]->canary && subject->units[i]->canary->verdict == WIRE__CANARY__VERDICT__FAILED)
            unit = subject->units[i];
    if (!unit || !unit->canary || !unit->canary->detail)
        return;
    const char *text = format("%s: %s", unit_verification_word(unit), unit->canary->detail);
    if (unit->canary->verdict == WIRE__CANARY__VERDICT__VERIFIED)
        finding_add(subject->findings, "canary", SEVERITY_OK, text, NULL);
    else if (unit->canary->verdict == WIRE__CANARY__VERDICT__FAILED)
        finding_add(subject->findings, "canary", SEVERITY_WARNING, text,
                    format("update the kernel and amdgpu firmware; `gpuvalet clean %s` tries again", unit->id));
    else
        finding_add(subject->findings, "canary", SEVERITY_NOTE, text, "`gpuvalet selftest` runs one where it can");
}

static void check_cleaning(const struct subject *subject)
{
    const struct gpu *gpu = subject->gpu;
    const char *upgrade = "use a kernel and amdgpu firmware that clean this chip, where there are any";

    if (gpu->cleaner_works)
        finding_add(subject->findings, "cleaning", SEVERITY_OK,
                    "firmware: the driver's cleaner shader wipes LDS and registers", NULL);
    else if (subject->unit_count ? subject->units[0]->cleaning == WIRE__UNIT__CLEANING__SCRUB : gpu->has_shaders)
        finding_add(subject->findings, "cleaning", SEVERITY_WARNING,
                    format("scrub, which cannot write a trap handler's registers: %s", gpu->cleaner_remark), upgrade);
    else
        finding_add(
            subject->findings, "cleaning", SEVERITY_WARNING,
            format("none, so one user's data can stay in LDS and registers: %s", why_none(subject)),
            subject->mode == WIRE__UNIT__MODE__MANAGED
                ? format("%s; or, among users who trust each other, Clean=best-effort hands it on uncleaned", upgrade)
                : upgrade);
}

static void check_isolation(const struct subject *subject)
{
    const struct gpu *gpu = subject->gpu;
    uint32_t on = 0;

    for (uint32_t i = 0; i < gpu->partition_count; i++)
        on += gpu->partitions[i].isolated;
    const char *now = on == 0 ? "off" : on == gpu->partition_count ? "on" : format("on for %u of its partitions", on);
    if (!gpu->has_isolation)
        finding_add(subject->findings, "isolation", SEVERITY_NOTE,
                    "the driver offers none, so processes that use it at once can read each other's leftovers",
                    "Linux 6.12 has it for Instinct and Vega, and 6.13 for RDNA");
    else if (!gpu->cleaner_works)
        finding_add(subject->findings, "isolation", SEVERITY_NOTE,
                    format("%s now; it makes processes take turns, but cannot clean between them", now),
                    "see cleaning");
    else
        finding_add(subject->findings, "isolation", SEVERITY_OK, format("available, and %s now", now), NULL);
}

static void check_power_support(const struct subject *subject)
{
    const struct gpu *gpu = subject->gpu;

    if (!path_exists(GPU_SYSFS "/power_dpm_force_performance_level", subject->root, gpu->pci))
        finding_add(subject->findings, "power", SEVERITY_NOTE,
                    "the driver shows no power level, so --stable-power fails",
                    "check that amdgpu.dpm is not 0; a virtual function may have none");
    else if (!gpu_is_mi300_class(gpu))
        finding_add(subject->findings, "power", SEVERITY_OK, "--stable-power sets a profile level", NULL);
    else if (path_exists(GPU_SYSFS "/pp_od_clk_voltage", subject->root, gpu->pci))
        finding_add(subject->findings, "power", SEVERITY_OK, "--stable-power sets perf_determinism at a fixed clock",
                    NULL);
    else
        finding_add(subject->findings, "power", SEVERITY_NOTE,
                    "there is no pp_od_clk_voltage to set a clock with, so --stable-power fails",
                    "use a driver that has it; a virtual function may have none");
}

static void check_power_level(const struct subject *subject)
{
    const char *level = subject->usage.power_level;
    const Wire__Power *lock = NULL;

    for (size_t i = 0; i < subject->unit_count && !lock; i++)
        lock = subject->units[i]->power;
    if (lock && lock->overridden)
        finding_add(subject->findings, "power", SEVERITY_WARNING,
                    format("another program has set the level to %s under the power lock of %s", lock->overridden,
                           user_name(lock->has_uid, lock->uid, lock->user)),
                    "stop whatever tunes this GPU, such as a fan or overclocking service");
    else if (!lock && level[0] && strcmp(level, "auto") != 0)
        finding_add(subject->findings, "power", SEVERITY_NOTE, format("its level is %s, not auto", level),
                    "unless that is meant, write auto to its power_dpm_force_performance_level in sysfs");
}

/* NULL when the node is as it should be. Without a gate the modes are the distribution's, and only "closed" is ours. */
static const char *node_fault(const struct subject *subject, const struct drm_node *node)
{
    const char *path = format("/dev/dri/%s%u", node->render ? "renderD" : "card", node->minor);
    bool gated = subject->enforcing && subject->mode == WIRE__UNIT__MODE__MANAGED;
    struct stat status;

    if (stat(format("%s%s", subject->root, path), &status) != 0)
        return format("%s cannot be seen: %m", path);
    mode_t mode = status.st_mode & ALLPERMS;
    if (gated && node->render && (mode & DEFFILEMODE) != DEFFILEMODE)
        return format("%s has mode %04o, not 0666, so ROCm can fail even under a lease", path, mode);
    if (!gated && node->render && !(mode & (S_IRWXG | S_IRWXO)))
        return format("%s is closed to all but root", path);
    return NULL;
}

static void check_nodes(const struct subject *subject)
{
    const struct gpu *gpu = subject->gpu;

    if (subject->root[0] && !path_exists("%s/dev/dri", subject->root))
        return;
    for (uint32_t i = 0; !subject->root[0] && i < gpu->partition_count; i++) {
        struct obstacle obstacle = node_obstacle(format("/dev/dri/renderD%u", gpu->partitions[i].render_minor), false);
        if (!obstacle.of_sandbox)
            continue;
        finding_add(subject->findings, "sandbox", SEVERITY_PROBLEM, obstacle.cause, obstacle.remedy);
        return;
    }
    for (uint32_t i = 0; i < gpu->node_count; i++) {
        const char *fault = node_fault(subject, &gpu->nodes[i]);
        if (!fault)
            continue;
        finding_add(subject->findings, "nodes", SEVERITY_PROBLEM, fault,
                    subject->unit_count
                        ? "remove any udev rule or script that changes it, and run `sudo udevadm trigger -s drm`"
                        : "start gpuvalet, which opens the nodes behind its gate; `sudo gpuvaletd "
                          "--disarm` brings back the distribution's permissions");
        return;
    }
    finding_add(subject->findings, "nodes", SEVERITY_OK,
                subject->enforcing && subject->mode == WIRE__UNIT__MODE__MANAGED
                    ? "the gate decides who opens them; no group is needed"
                    : "present",
                NULL);
}

static void check_state(const struct subject *subject, const Wire__Unit *unit)
{
    const char *text = format("GPU %s is %s%s%s", unit->id, unit_state_word(unit->state), unit->reason ? ": " : "",
                              unit->reason ? unit->reason : "");

    if (unit->state == WIRE__UNIT__STATE__QUARANTINED)
        finding_add(subject->findings, "state", SEVERITY_PROBLEM, text,
                    format("remove the cause, then run `sudo gpuvalet clean %s`", unit->id));
    else if (unit->state == WIRE__UNIT__STATE__OCCUPIED)
        finding_add(subject->findings, "state", SEVERITY_WARNING, text,
                    "let that process end, or name it in Exempt= if it is a monitor; the GPU then recovers by itself");
    else if (unit->state == WIRE__UNIT__STATE__OFFLINE && subject->mode != WIRE__UNIT__MODE__IGNORE)
        finding_add(subject->findings, "state", SEVERITY_NOTE, text,
                    subject->kfd_locked ? "see the host's kfd"
                                        : format("if it was drained, run `sudo gpuvalet resume %s`", unit->id));
}

static bool is_known_idle(const struct subject *subject)
{
    for (size_t i = 0; i < subject->unit_count; i++) {
        if (subject->units[i]->state != WIRE__UNIT__STATE__READY || subject->units[i]->n_leases > 0)
            return false;
    }
    return subject->unit_count > 0;
}

/* The driver's own share grows with the memory that it has to map. */
static void check_memory(const struct subject *subject)
{
    const struct gpu *gpu = subject->gpu;
    const char *remedy = "look for a kept buffer in /sys/kernel/debug/dma_buf/bufinfo and for a process in "
                         "/sys/class/kfd/kfd/proc; memory that nobody has comes back only when the driver is rebound";
    uint64_t total = 0;

    for (size_t i = 0; i < subject->unit_count; i++) {
        const char *stranded = describe_stranded(subject->units[i]);
        if (!stranded)
            continue;
        finding_add(subject->findings, "memory", SEVERITY_WARNING, stranded,
                    format("%s; then run `sudo gpuvalet clean %s`", remedy, subject->units[i]->id));
        return;
    }
    for (uint32_t i = 0; i < gpu->partition_count; i++)
        total += gpu->partitions[i].vram_bytes;
    if (subject->mode != WIRE__UNIT__MODE__MANAGED || subject->usage.vram_used_bytes <= (int64_t)(GIB + total / 100))
        return;
    double used = (double)subject->usage.vram_used_bytes / GIB;
    if (is_known_idle(subject))
        finding_add(subject->findings, "memory", SEVERITY_WARNING,
                    format("%.1f GiB of VRAM is in use, far above idle, with no holder", used), remedy);
    else if (subject->unit_count == 0)
        finding_add(subject->findings, "memory", SEVERITY_UNKNOWN,
                    format("%.1f GiB of VRAM is in use, and only the daemon can tell whether it has a holder", used),
                    format("if no job runs, %s", remedy));
}

static void check_memory_cap(const struct subject *subject)
{
    if (subject->gpu->memory_uncapped)
        finding_add(subject->findings, "memory", SEVERITY_WARNING,
                    "one partition can take its neighbours' VRAM, as compute_partition_mem_alloc_mode is ALL",
                    format("write CAPPING to that file in /sys/bus/pci/devices/%s", subject->gpu->pci));
}

static void take_daemon_s_view(const Wire__Status *status, struct subject *subject)
{
    for (size_t i = 0; i < status->n_gpus && subject->unit_count < PARTITION_MAX; i++) {
        if (strcmp(status->gpus[i]->pci, subject->gpu->pci) == 0)
            subject->units[subject->unit_count++] = status->gpus[i];
    }
    subject->enforcing = status->enforcing;
    subject->kfd_locked = status->kfd_locked;
    if (subject->unit_count > 0)
        subject->mode = subject->units[0]->mode;
}

void examine_gpu(struct examination *examination, uint32_t index)
{
    const struct gpu *gpu = &examination->machine.gpus[index];
    struct subject subject = {
        .root = examination->root,
        .gpu = gpu,
        .kfd_present = examination->machine.kfd_major != 0,
        .mode = gpu->drives_display || gpu->integrated ? WIRE__UNIT__MODE__OPEN : WIRE__UNIT__MODE__MANAGED,
        .findings = &examination->gpus[index],
    };

    examine_sriov(examination, index);
    if (!gpu->usable) {
        finding_add(
            subject.findings, "driver", SEVERITY_NOTE, format("offline: %s", gpu->remark),
            "to lease it, bind it to amdgpu; `journalctl -k -g amdgpu` says why that driver refused it, if it did");
        return;
    }
    if (examination->status)
        take_daemon_s_view(examination->status, &subject);
    gpu_usage_read(subject.root, gpu, true, &subject.usage);
    check_mode(&subject);
    for (size_t i = 0; i < subject.unit_count; i++)
        check_state(&subject, subject.units[i]);
    check_kfd(&subject);
    check_nodes(&subject);
    check_cleaning(&subject);
    check_canary(&subject);
    check_isolation(&subject);
    check_power_support(&subject);
    check_power_level(&subject);
    check_memory(&subject);
    check_memory_cap(&subject);
    examine_malloc(examination, index);
}
