#include "daemon/providers/vms.h"

#include "common/base/command_line.h"
#include "common/base/scope.h"
#include "daemon/engine/core/leases.h"
#include "daemon/host/process/pidfd.h"
#include "daemon/policy/tenant_id.h"

#include <errno.h>

#define PREFIX "vm:"

int vms_check(const struct external_asker *asker, pid_t pid, struct pidref *process, struct error *error)
{
    if (!external_may_schedule(asker))
        return error_set(error, -EPERM, "only root, outside any container, may lease for a virtual machine");

    AUTO_CLOSE int pidfd = process_open(pid);
    if (pidfd < 0 || pidref_make(pid, pidfd, process) < 0)
        return error_set(error, -ESRCH, "process %d, which starts or runs the VM, has gone: start the VM again", pid);
    return 0;
}

struct lease *vms_find_lease(struct engine *engine, const char *key)
{
    uint64_t hash = name_hash(key);
    struct lease *lease;

    TAILQ_FOREACH(lease, &engine->state->leases, link) {
        if (!lease_kind_of(lease)->passthrough || lease->key != hash)
            continue;
        if (pid_watch_has_exited(&lease->client))
            policy_end(engine->policy, &lease->model, END_EXITED, "it was started anew");
        if (lease->model.state < LEASE_ENDING)
            return lease;
    }
    return NULL;
}

void vms_fill(struct lease *lease, const char *key, const char *name, const struct pidref *process)
{
    struct request *request = &lease->model.request;

    lease->key = name_hash(key);
    lease->client.pidref = *process;
    request->owner = request->tenant.id = lease->key | TENANT_SERVICE;
    TEXT_FORMAT(request->tenant.name, PREFIX "%s", command_line_cut(name, TENANT_NAME_SIZE - sizeof(PREFIX)).text);
}

void vms_take_process(struct lease *lease, const struct pidref *process)
{
    if (lease->model.state != LEASE_ACTIVE || lease->client.pidref.pid == process->pid)
        return;
    pid_watch_stop(&lease->client);
    lease->client.pidref = *process;
    lease_watch_client(lease);
    policy_vm_started(lease->engine->policy, &lease->model);
}
