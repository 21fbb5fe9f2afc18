#include "daemon/tasks/machine/gate_install.h"

#include "common/base/scope.h"
#include "daemon/config/cgroup_path.h"
#include "daemon/host/gate/gate_load.h"
#include "daemon/host/process/cgroup.h"
#include "daemon/host/process/cgroup_limits.h"
#include "daemon/policy/policy.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

_Static_assert((int)CGROUP_PATH_DEPTH_MAX == (int)GATE_PATH_DEPTH_MAX &&
                   (int)UNIT_NAME_SIZE == (int)GATE_UNIT_NAME_SIZE,
               "the gate follows every path that the configuration accepts");

int gate_install(bool *was_attached, struct error *error)
{
    if (geteuid() != 0)
        return error_set(error, -EPERM, "enforcing needs root: run gpuvaletd as root, or set Enforce=no and Clean=off");
    AUTO_CLOSE int root = cgroup_open_root(error);
    return root < 0 ? root : gate_attach(root, was_attached, error);
}

static int set_exemptions(struct gate gate, const struct config *config, bool *host_root, struct error *error)
{
    const struct exempt *exempt = &config->exempt;
    uid_t users[CONFIG_LIST_MAX];
    size_t user_count = config_exempt_users(config, users);
    int r = 0;

    gate_begin_update(&gate);
    for (size_t i = 0; r == 0 && i < user_count; i++) {
        *host_root |= users[i] == 0;
        r = users[i] == 0 ? 0 : gate_allow(&gate, gate_user(users[i]), GATE_RULE_EXEMPT);
    }
    for (size_t i = 0; r == 0 && i < exempt->unit_count; i++)
        r = gate_allow(&gate, gate_unit(exempt->units[i]), GATE_RULE_EXEMPT);
    if (r == 0)
        r = gate_end_update(&gate, true);
    return r < 0 ? error_set(error, r, "cannot give the gate the Exempt= list: %m") : 0;
}

int gate_fit(const struct host *host, const struct config *config, struct findings *findings, struct error *error)
{
    static const enum node_access by_mode[] = {
        [MODE_MANAGED] = NODES_MANAGED, [MODE_OPEN] = NODES_OPEN, [MODE_IGNORE] = NODES_IGNORED};
    const struct machine *machine = &findings->machine;
    enum node_access access[GPU_MAX];
    bool host_root_exempt = false;

    for (uint32_t i = 0; i < machine->gpu_count; i++) {
        struct gpu_settings settings;
        config_gpu_settings(config, machine->gpus[i].pci, findings->gpus[i].display || machine->gpus[i].integrated,
                            &settings);
        access[i] = by_mode[settings.mode];
    }
    int r = set_exemptions(host->gate, config, &host_root_exempt, error);
    if (r == 0)
        r = gate_cover(&host->gate, machine, access, host_root_exempt, error);
    if (r == 0)
        r = nodes_publish(RUNTIME_DEFAULT_DIRECTORY, machine, access, error);
    for (uint32_t i = 0; r == 0 && i < machine->gpu_count; i++)
        findings->gpus[i].unused =
            machine->gpus[i].usable && nodes_claim_unused(RUNTIME_DEFAULT_DIRECTORY, &machine->gpus[i]);
    /* Last, as udev's own program reads KFD's topology, which counts as an open. */
    for (uint32_t i = 0; r == 0 && i < machine->gpu_count; i++)
        for (uint32_t p = 0; p < machine->gpus[i].partition_count; p++)
            findings->gpus[i].exempt_opens[p] =
                gate_exempt_opens(&host->gate, &machine->gpus[i], &machine->gpus[i].partitions[p]);
    return r;
}

/* The nodes close first: they are open to all only because the gate is there. */
int gate_uninstall(struct error *error)
{
    int r = nodes_withdraw(RUNTIME_DEFAULT_DIRECTORY, error);

    if (r == 0)
        r = gate_detach(error);
    AUTO_CLOSE int root = r < 0 ? -1 : cgroup_open_root(&(struct error){0});
    AUTO_CLOSE int helpers = root < 0 ? -1 : openat(root, HELPERS_CGROUP, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (helpers >= 0)
        cgroup_limits_prune(-1, helpers);
    if (root >= 0 && unlinkat(root, HELPERS_CGROUP "/" TASKS_CGROUP, AT_REMOVEDIR) == 0)
        unlinkat(root, HELPERS_CGROUP, AT_REMOVEDIR); /* it stays while a worker does */
    return r;
}
