#include "daemon/tasks/machine/discover.h"

#include "common/base/deadline.h"
#include "common/base/directory.h"
#include "common/base/file.h"
#include "common/base/scope.h"
#include "daemon/config/load.h"
#include "daemon/host/gate/gate_load.h"
#include "daemon/host/gpu/kfd_lock.h"
#include "daemon/tasks/machine/cdi.h"
#include "daemon/tasks/machine/gate_install.h"
#include "daemon/tasks/machine/partition.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    KFD_PATIENCE_MS = 3000, /* for an unbind or a short reset to end */
    UNBIND_PATIENCE_MS = 60000,
    UNBIND_POLL_MS = 50
};

static const struct known_gpu *find_known(const struct discover_input *input, const char *pci)
{
    for (unsigned i = 0; i < input->known_count; i++)
        if (strcmp(input->known[i].pci, pci) == 0)
            return &input->known[i];
    return NULL;
}

/* sysfs gives a directory a new inode number each time that it is made. */
static uint64_t instance_of(const char *root, const struct gpu *gpu)
{
    AUTO_CLOSE int directory =
        file_open(O_PATH, GPU_SYSFS "/drm/renderD%u", root, gpu->pci, gpu->partitions[0].render_minor);
    struct stat inode = {0};

    if (directory >= 0)
        fstat(directory, &inode);
    return inode.st_ino * PARTITION_COUNTS + gpu->partition_count;
}

/* The driver's link goes when an unbind begins, and DRIVER= when it ends. */
static bool is_being_unbound(const char *root, const char *pci)
{
    char uevent[512] = "";

    if (path_exists(GPU_SYSFS "/driver", root, pci))
        return false;
    file_read(uevent, sizeof(uevent), GPU_SYSFS "/uevent", root, pci);
    return strstr(uevent, "DRIVER=amdgpu\n") != NULL;
}

/* Linux 7.3 frees the partitions' DRM devices early in an unbind, and sends their uevents. Until KFD has dropped its
 * nodes, a read of its topology follows pointers into that freed memory. */
static int await_unbinds(const char *root, const struct discover_input *input, struct error *error)
{
    uint64_t deadline = deadline_after(UNBIND_PATIENCE_MS);

    for (const struct known_gpu *gpu = input->known; gpu < input->known + input->known_count; gpu++)
        while (gpu->partitioned && is_being_unbound(root, gpu->pci)) {
            if (deadline_left(deadline) == 0)
                return error_set(error, -EBUSY, "amdgpu is still being unbound from %s: end the processes that use it",
                                 gpu->pci);
            usleep(UNBIND_POLL_MS * 1000);
        }
    return 0;
}

static int probe(const char *root, const struct discover_input *input, struct findings *findings, struct error *error)
{
    if (await_unbinds(root, input, error) < 0)
        return -EBUSY;
    topology_generation(root, &findings->topology_generation);

    int r = machine_probe(root, &findings->machine, error);
    for (uint32_t i = 0; r == 0 && i < findings->machine.gpu_count; i++) {
        const struct gpu *gpu = &findings->machine.gpus[i];
        const struct known_gpu *known = find_known(input, gpu->pci);

        findings->gpus[i].display = known ? known->display : gpu->drives_display;
        findings->gpus[i].instance = gpu->usable ? instance_of(root, gpu) : 0;
    }
    return r;
}

static void reload(const struct options *options, const struct config *old, struct discover_result *result)
{
    struct error error;

    if (config_load(options->config_path, options->config_required, &result->config, &error) < 0) {
        result->reload_failure = error;
        return;
    }
    config_names_inherit(&result->config.names, &old->names);
    result->reloaded = result->config.enforce == old->enforce;
    if (!result->reloaded)
        error_set(&result->reload_failure, -EINVAL, "%s: Enforce= changes only with `systemctl restart gpuvalet`",
                  options->config_path);
}

static bool has_usable_gpu(const struct machine *machine, bool in_kfd)
{
    for (uint32_t i = 0; i < machine->gpu_count; i++)
        if (machine->gpus[i].usable && (!in_kfd || machine->gpus[i].partitions[0].gpu_id))
            return true;
    return false;
}

/* A host with no GPU gets no gate. A gate that is there must be taken up before probing, as it hides KFD's topology. */
static int install_gate(const char *root, const struct discover_input *input, struct discover_result *result,
                        struct error *error)
{
    bool there = !root[0] && geteuid() == 0 && gate_is_attached();
    int r = there ? 0 : probe(root, input, &result->findings, error);

    if (r < 0 || (!there && !has_usable_gpu(&result->findings.machine, false)))
        return r;
    result->installs_gate = true;
    if (root[0])
        return error_set(error, -EINVAL, "--root needs Enforce=no: the gate would fence this host's own devices");
    return gate_install(&result->gate_was_attached, error);
}

/* Applies Partition= to the GPUs that are new in this boot. True when the machine needs probing again. */
static bool partition_as_configured(const struct host *host, const struct discover_input *input,
                                    const struct config *config, struct discover_result *result)
{
    const struct machine *machine = &result->findings.machine;
    bool tried = false;

    for (const struct gpu *gpu = machine->gpus; gpu < machine->gpus + machine->gpu_count; gpu++) {
        struct partition_result modes = {0};
        struct gpu_settings settings;
        struct error error;

        config_gpu_settings(config, gpu->pci, false, &settings);
        if (!gpu->usable || find_known(input, gpu->pci) || (!settings.partition.compute && !settings.partition.memory))
            continue;
        tried = true;
        if (partition_switch(host, gpu, settings.partition, &modes, &error) < 0)
            error_set(&result->partition_failure, -EIO, "Partition= was not applied to %s: %s", gpu->pci, error.text);
        else if (modes.pending_memory)
            error_set(&result->partition_failure, -EAGAIN,
                      "Partition= has asked for NPS%u on %s, which waits for amdgpu to be reloaded",
                      modes.pending_memory, gpu->pci);
    }
    return tried;
}

/* The end of a KFD context preempts every queue on the host for a moment, so a mere reload makes none. */
static bool find_kfd_locked(const char *root, const struct discover_input *input, const struct machine *machine)
{
    if (!has_usable_gpu(machine, true) || (!input->checks_kfd && !input->kfd_was_locked))
        return false;

    int locked = kfd_is_locked(root, input->kfd_was_locked ? 0 : KFD_PATIENCE_MS);
    return locked < 0 ? input->kfd_was_locked : locked > 0;
}

static int work(const struct host *host, const void *in, void *out, struct error *error)
{
    const struct discover_input *input = in;
    struct discover_result *result = out;
    struct findings *findings = &result->findings;
    const char *root = host->options.root;

    if (input->reloads)
        reload(&host->options, &input->config, result);
    if (input->config.enforce && !host_has_gate(host))
        return install_gate(root, input, result, error);
    if (input->ends_stray_keepers)
        power_keepers_end_strays(host, &input->keepers);

    const struct config *config = result->reloaded ? &result->config : &input->config;
    int r = input->uninstalls_gate ? gate_uninstall(error) : 0;
    if (r == 0)
        r = probe(root, input, findings, error);
    if (r == 0 && partition_as_configured(host, input, config, result))
        r = probe(root, input, findings, error);
    if (r == 0 && host_has_gate(host))
        r = gate_fit(host, config, findings, error);
    if (r < 0 && result->reloaded && findings->machine.gpu_count && host_has_gate(host))
        gate_fit(host, &input->config, findings, &(struct error){0}); /* the old settings stay */
    if (r < 0)
        return r;
    findings->kfd_locked = find_kfd_locked(root, input, &findings->machine);
    cdi_publish(&host->options, config, findings, &result->cdi_failure);
    return 0;
}

const struct task_kind discover_task = {.what = "looking at the machine",
                                        .input_size = sizeof(struct discover_input),
                                        .result_size = sizeof(struct discover_result),
                                        .work = work};
