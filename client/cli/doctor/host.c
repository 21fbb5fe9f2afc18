#include "client/cli/doctor/host.h"

#include "client/cli/doctor/node_access.h"
#include "client/output/output.h"
#include "common/base/directory.h"
#include "common/probe/lockdown.h"

#include <mntent.h>
#include <string.h>
#include <sys/stat.h>

struct mounts {
    bool cgroup2;
    bool hybrid;
    bool bpffs;
    bool debugfs;
};

static bool is_mount(const struct mntent *entry, const char *type, const char *directory)
{
    return strcmp(entry->mnt_type, type) == 0 && strcmp(entry->mnt_dir, directory) == 0;
}

static bool mounts_read(const char *root, struct mounts *mounts)
{
    FILE *table = setmntent(format("%s/proc/mounts", root), "re");

    *mounts = (struct mounts){0};
    if (!table)
        return false;
    for (const struct mntent *entry; (entry = getmntent(table));) {
        mounts->cgroup2 |= is_mount(entry, "cgroup2", "/sys/fs/cgroup");
        mounts->hybrid |= is_mount(entry, "cgroup2", "/sys/fs/cgroup/unified");
        mounts->bpffs |= is_mount(entry, "bpf", "/sys/fs/bpf");
        mounts->debugfs |=
            is_mount(entry, "debugfs", "/sys/kernel/debug") || is_mount(entry, "debugfs", "/run/gpuvalet_debugfs");
    }
    endmntent(table);
    return true;
}

static void check_cgroups(struct findings *host, const struct mounts *mounts)
{
    if (mounts->cgroup2)
        finding_add(host, "cgroups", SEVERITY_OK, "version 2", NULL);
    else if (mounts->hybrid)
        finding_add(host, "cgroups", SEVERITY_OK, "hybrid; the gate uses the version 2 tree", NULL);
    else
        finding_add(host, "cgroups", SEVERITY_PROBLEM,
                    "no version 2 tree is mounted, so the gate cannot attach and nothing can be enforced",
                    "boot with systemd.unified_cgroup_hierarchy=1");
}

static void check_kernel(struct examination *examination)
{
    struct findings *host = &examination->host;
    struct mounts mounts;

    if (!mounts_read(examination->root, &mounts)) {
        finding_add(host, "kernel", SEVERITY_UNKNOWN,
                    format("%s/proc/mounts cannot be read, so cgroups, BTF, bpffs and debugfs are unchecked",
                           examination->root),
                    "run `gpuvalet doctor` on the host itself, with /proc mounted");
        return;
    }
    check_cgroups(host, &mounts);
    if (path_exists("%s/sys/kernel/btf/vmlinux", examination->root))
        finding_add(host, "btf", SEVERITY_OK, "the kernel describes its types", NULL);
    else
        finding_add(host, "btf", SEVERITY_PROBLEM, "the kernel has no BTF, without which the gate cannot be loaded",
                    "boot a kernel built with CONFIG_DEBUG_INFO_BTF=y, as distributions' kernels are");
    if (lockdown_keeps_gate_out(examination->root))
        finding_add(host, "lockdown", SEVERITY_PROBLEM, LOCKDOWN_CAUSE, LOCKDOWN_REMEDY);
    if (mounts.bpffs)
        finding_add(host, "bpffs", SEVERITY_OK, "mounted, so the gate can outlive the daemon", NULL);
    else
        finding_add(host, "bpffs", SEVERITY_PROBLEM, "/sys/fs/bpf is not mounted, so the gate cannot be pinned",
                    "run `sudo mount -t bpf bpf /sys/fs/bpf`");
    if (mounts.debugfs)
        finding_add(host, "debugfs", SEVERITY_OK, "mounted, so a hand-over can see every holder and unfinished job",
                    NULL);
    else
        finding_add(host, "debugfs", SEVERITY_PROBLEM,
                    "not mounted, so a hand-over cannot see every holder, and no managed GPU is leased",
                    "run `sudo systemctl restart gpuvalet`, which mounts it; if that fails, boot without debugfs=off");
}

static void check_daemon(struct examination *examination)
{
    const Wire__Status *status = examination->status;
    struct findings *host = &examination->host;

    if (examination->daemon_error) {
        finding_add(host, "daemon", SEVERITY_PROBLEM, examination->daemon_error,
                    "no lease can begin until it answers; if it does not start, `gpuvaletd --check-config` and "
                    "`journalctl -u gpuvalet` say why");
        return;
    }
    if (!status) {
        finding_add(host, "daemon", SEVERITY_UNKNOWN, "not asked about a tree, so the modes below are the defaults",
                    "set GPUVALET_SOCKET to ask a daemon that runs on this tree");
        return;
    }
    finding_add(host, "daemon", SEVERITY_OK, "running", NULL);
    if (status->enforcing)
        finding_add(host, "gate", SEVERITY_OK, "the kernel refuses a managed GPU to anyone without a lease", NULL);
    else
        finding_add(host, "gate", SEVERITY_WARNING, "not enforcing: leases are recorded, but keep nobody out",
                    "set Enforce=yes in /etc/gpuvalet/gpuvalet.conf, and restart gpuvalet");
    for (size_t i = 0; i < status->n_warnings; i++)
        finding_add(host, "daemon", SEVERITY_WARNING, status->warnings[i], "`journalctl -u gpuvalet` has the details");
}

static void check_refusals(struct examination *examination)
{
    for (size_t i = 0; examination->status && i < examination->status->n_refusals; i++) {
        const Wire__Refusal *refusal = examination->status->refusals[i];
        const char *when = clock_time(refusal->last_at);
        if (refusal->count > 1)
            when = format("%s, %ju times in all", when, (uintmax_t)refusal->count);
        finding_add(
            &examination->host, "refusal", SEVERITY_NOTE,
            format("%s (pid %u) of %s was refused %s at %s: %s", refusal->command, refusal->pid,
                   user_name(true, refusal->uid, refusal->user), refusal->device, when, refusal->explanation),
            "start it with `gpuvalet run --`, or after `gpuvalet reserve`; an admin can name a monitor in Exempt=");
    }
}

static void check_exempt_cgroups(struct examination *examination)
{
    for (size_t i = 0; examination->status && i < examination->status->n_exempt_cgroups; i++) {
        const Wire__ExemptCgroup *cgroup = examination->status->exempt_cgroups[i];

        finding_add(&examination->host, "exempt", SEVERITY_NOTE,
                    format("every process in the cgroup %s is exempt, as a program of root's has asked",
                           cgroup->directory ? cgroup->directory : format("%ju", (uintmax_t)cgroup->id)),
                    "gpuvalet-kubelet asks for the pods of the agents that it is told of; see gpuvalet-kubelet(8)");
    }
}

static bool gates_a_gpu(const Wire__Status *status)
{
    for (size_t i = 0; status && status->enforcing && i < status->n_gpus; i++) {
        if (status->gpus[i]->mode == WIRE__UNIT__MODE__MANAGED && status->gpus[i]->has_render_minor)
            return true;
    }
    return false;
}

static void check_kfd(struct examination *examination)
{
    struct findings *host = &examination->host;
    struct stat node;

    if (examination->machine.gpu_count == 0)
        finding_add(host, "gpus", SEVERITY_NOTE, "there is no AMD GPU on the PCI bus",
                    "if one is fitted, see whether `lspci -d 1002:` shows it");
    else if (!examination->machine.kfd_major)
        finding_add(host, "kfd", SEVERITY_WARNING, "KFD is missing, so neither ROCm nor a brokered lease can work",
                    "load an amdgpu driver that was built with CONFIG_HSA_AMD=y");
    else if (examination->status && examination->status->kfd_locked)
        finding_add(host, "kfd", SEVERITY_PROBLEM,
                    "the driver refuses every open of /dev/kfd, as it can after any GPU's unbind or failed reset, so "
                    "no job can begin",
                    "reboot, or end all use of the GPUs and run `sudo modprobe -r amdgpu && sudo modprobe amdgpu`; "
                    "they then come back by themselves");
    else if (gates_a_gpu(examination->status) && stat(format("%s/dev/kfd", examination->root), &node) == 0 &&
             (node.st_mode & DEFFILEMODE) != DEFFILEMODE)
        finding_add(host, "kfd", SEVERITY_PROBLEM,
                    format("/dev/kfd has mode %04o, not 0666, so ROCm can fail under a lease", node.st_mode & ALLPERMS),
                    "remove any udev rule or script that sets its mode, and run `sudo udevadm trigger -s kfd`");
    else
        finding_add(host, "kfd", SEVERITY_OK, "present", NULL);
}

static void check_sandbox(struct examination *examination)
{
    if (examination->root[0] || !examination->machine.kfd_major)
        return;

    struct obstacle obstacle = node_obstacle("/dev/kfd", false);
    if (obstacle.of_sandbox)
        finding_add(&examination->host, "sandbox", SEVERITY_PROBLEM, obstacle.cause, obstacle.remedy);
}

void examine_host(struct examination *examination)
{
    check_kernel(examination);
    check_kfd(examination);
    check_sandbox(examination);
    check_daemon(examination);
    check_exempt_cgroups(examination);
    check_refusals(examination);
}
