#include "daemon/engine/machine/discovery.h"

#include "common/base/file.h"
#include "common/base/scope.h"
#include "common/probe/topology.h"
#include "daemon/api/status.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/engine/machine/device_watch.h"
#include "daemon/engine/machine/directory.h"
#include "daemon/engine/machine/drains.h"
#include "daemon/engine/machine/history.h"
#include "daemon/engine/machine/repartition.h"
#include "daemon/host/gpu/kfd_lock.h"
#include "daemon/loop/log.h"
#include "daemon/state/lease.h"
#include "daemon/state/records.h"
#include "daemon/tasks/machine/cdi.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sysexits.h>

enum {
    TIMEOUT_MS = 150000,
    RETRY_MS = 10000,
    KFD_PATIENCE_MS = 3000 /* for an unbind or a short reset to end */
};

struct refreshing {
    struct refresh_order {
        uint64_t reload_tick; /* 0 unless the configuration is to be read */
        bool checks_kfd;
    } order;
    bool wants_gate;
    bool gate_was_attached;
    int exit_status;
    struct error reload_failure, partition_failure, cdi_failure;
    struct config config;
    struct findings findings;
};

bool refresh_is_stale(const struct server *server)
{
    uint64_t generation = 0;

    topology_generation(server->options.root, &generation);
    return generation != server->topology_generation ||
           (server->kfd_locked && kfd_is_locked(server->options.root, 0) == 0);
}

/* sysfs numbers a directory anew each time, so this tells a device from its successor at the same minor. */
static uint64_t instance_of(const char *root, const struct gpu *gpu)
{
    AUTO_CLOSE int directory =
        file_open(O_PATH, GPU_SYSFS "/drm/renderD%u", root, gpu->pci, gpu->partitions[0].render_minor);
    struct stat inode = {0};

    if (directory >= 0)
        fstat(directory, &inode);
    return inode.st_ino * PARTITION_COUNTS + gpu->partition_count;
}

static int probe(const struct server *server, struct findings *findings, struct error *error)
{
    topology_generation(server->options.root, &findings->topology_generation);
    int r = machine_probe(server->options.root, &findings->machine, error);

    for (uint32_t i = 0; r == 0 && i < findings->machine.gpu_count; i++) {
        const struct gpu *gpu = &findings->machine.gpus[i];
        const struct gpu_slot *slot = slot_by_address(server, gpu->pci);
        findings->gpus[i].display = slot && slot->seen_usable ? slot->display : gpu->drives_display;
        findings->gpus[i].instance = gpu->usable ? instance_of(server->options.root, gpu) : 0;
    }
    return r;
}

static void read_configuration(const struct server *server, struct refreshing *refreshing)
{
    const struct options *options = &server->options;

    if (config_load(options->config_path, options->config_required, &refreshing->config, &refreshing->reload_failure) <
        0)
        return;
    refreshing->reload_failure.text[0] = '\0';
    config_names_inherit(&refreshing->config.names, &server->config.names);
    if (refreshing->config.enforce != server->config.enforce)
        error_set(&refreshing->reload_failure, -EINVAL, "%s: Enforce= changes only with `systemctl restart gpuvalet`",
                  options->config_path);
}

static bool reloaded(const struct refreshing *refreshing)
{
    return refreshing->order.reload_tick && !refreshing->reload_failure.text[0];
}

static bool has_usable_gpu(const struct machine *machine)
{
    for (uint32_t i = 0; i < machine->gpu_count; i++)
        if (machine->gpus[i].usable)
            return true;
    return false;
}

static bool has_kfd_gpu(const struct machine *machine)
{
    for (uint32_t i = 0; i < machine->gpu_count; i++)
        if (machine->gpus[i].usable && machine->gpus[i].partitions[0].gpu_id)
            return true;
    return false;
}

/* The end of a KFD context preempts every queue on the host for a moment, so a mere reload makes none. */
static bool find_kfd_locked(const struct server *server, const struct refreshing *refreshing)
{
    if (!has_kfd_gpu(&refreshing->findings.machine) || (!refreshing->order.checks_kfd && !server->kfd_locked))
        return false;
    int locked = kfd_is_locked(server->options.root, server->kfd_locked ? 0 : KFD_PATIENCE_MS);
    return locked < 0 ? server->kfd_locked : locked > 0;
}

/* A host with no GPU gets no gate. One that is there must be taken up before probing, as it hides KFD's topology. */
static int put_gate_up(const struct server *server, struct refreshing *refreshing, struct error *error)
{
    bool there = !server->options.root[0] && geteuid() == 0 && gate_is_attached();
    int r = there ? 0 : probe(server, &refreshing->findings, error);

    if (r < 0 || (!there && !has_usable_gpu(&refreshing->findings.machine)))
        return r;
    refreshing->wants_gate = true;
    refreshing->exit_status = EX_CONFIG; /* starting again would not help */
    if (server->options.root[0])
        return error_set(error, -EINVAL, "--root needs Enforce=no: the gate would fence this host's own devices");
    return arming_attach(&refreshing->gate_was_attached, error);
}

/* A daemon with a state directory of its own is an experiment, and leaves the real one's gate alone. */
static bool should_disarm(const struct server *server)
{
    return !server->policy.running && !server->options.root[0] && geteuid() == 0 &&
           strcmp(server->options.state_directory, RUNTIME_DEFAULT_DIRECTORY) == 0;
}

static int refreshing_work(const struct server *server, void *data, struct error *error)
{
    struct refreshing *refreshing = data;

    if (refreshing->order.reload_tick)
        read_configuration(server, refreshing);
    if (server->config.enforce && !server_has_gate(server))
        return put_gate_up(server, refreshing, error);
    if (!server->policy.running && server_has_gate(server) && server->store.damaged)
        power_keepers_end_strays(server);
    int r = !server->config.enforce && should_disarm(server) ? arming_disarm(error) : 0;
    if (r == 0)
        r = probe(server, &refreshing->findings, error);
    const struct config *config = reloaded(refreshing) ? &refreshing->config : &server->config;
    if (r == 0 &&
        repartition_as_configured(server, config, &refreshing->findings.machine, &refreshing->partition_failure))
        r = probe(server, &refreshing->findings, error);
    if (r == 0 && server_has_gate(server))
        r = arming_cover(server, config, &refreshing->findings, error);
    if (r < 0 && reloaded(refreshing) && refreshing->findings.machine.gpu_count && server_has_gate(server))
        arming_cover(server, &server->config, &refreshing->findings, &(struct error){0}); /* the old settings stay */
    if (r == 0)
        refreshing->findings.kfd_locked = find_kfd_locked(server, refreshing);
    if (r == 0)
        cdi_publish(&server->options, config, &refreshing->findings, &refreshing->cdi_failure);
    return r;
}

static void log_warning(const char *text, void *context)
{
    (void)context;
    log_message(LOG_WARNING, "%s", text);
}

static void take_configuration(struct server *server, const struct refreshing *refreshing)
{
    const struct config *config = &server->config;

    if (reloaded(refreshing)) {
        server->config = refreshing->config;
        lookups_begin(server);
    }
    server->policy.settings =
        (struct policy_settings){config->enforce,         config->holder_timeout_ms, config->warn_ms,
                                 config->reclaim_idle_ms, config->slice_ms,          config->slice_grace_ms};
    history_service_configure(server);
}

static void report_reload(struct server *server, const struct refreshing *refreshing, const char *failure)
{
    if (!refreshing->order.reload_tick)
        return;
    server->last_reload.tick = refreshing->order.reload_tick;
    TEXT_FORMAT(server->last_reload.failure.text, "%s", failure ? failure : refreshing->reload_failure.text);
    if (server->last_reload.failure.text[0])
        log_message(LOG_ERR, "%s. The old settings stay in force", server->last_reload.failure.text);
    else
        log_message(LOG_INFO, "reloaded %s", server->options.config_path);
}

static void revisit_leases(struct server *server, const char *failure)
{
    struct tenancy *tenancy;

    TAILQ_FOREACH(tenancy, &server->tenancies, link) {
        tenancy_set_limits(tenancy);
        policy_limits_changed(&server->policy, &tenancy->lease);
        if (tenancy->awaits_refresh && failure) {
            tenancy->awaits_refresh = false;
            policy_admitted(&server->policy, &tenancy->lease, failure);
        } else if (tenancy->awaits_refresh && !server->refresh_due) {
            tenancy_admit(tenancy);
        }
    }
}

static void report_kfd_lock(struct server *server)
{
    struct policy_lease *lease;

    log_message(LOG_ERR, "no job can begin: " KFD_LOCKED_REASON);
    TAILQ_FOREACH(lease, &server->policy.granted, link)
        if (lease->state == LEASE_ACTIVE)
            tenancy_notice(tenancy_of(lease),
                           "ROCm programs cannot start, and those that run may stand still: " KFD_LOCKED_REASON);
    device_watch_refresh_in(server, RETRY_MS); /* nothing announces the end of another tool's partition switch */
}

static int take_findings(struct server *server, const struct refreshing *refreshing, struct error *error)
{
    bool starting = !server->policy.running;
    bool was_locked = server->kfd_locked;

    take_configuration(server, refreshing);
    int r = inventory_apply(server, &refreshing->findings, error);
    if (r < 0)
        return r;
    drains_apply(server);
    server->refresh_failure.text[0] = '\0';
    if (refreshing->partition_failure.text[0])
        server->partition_failure = refreshing->partition_failure;
    if (starting || reloaded(refreshing) || refreshing->partition_failure.text[0])
        warnings_list(server, log_warning, NULL);
    if (refreshing->cdi_failure.text[0])
        log_warning(refreshing->cdi_failure.text, NULL);
    if (server->kfd_locked && !was_locked)
        report_kfd_lock(server);
    services_reconcile(server);
    device_watch_renew(server);
    if (starting)
        server_start_serving(server);
    return 0;
}

static void begin(struct server *server);

static void refreshing_done(struct server *server, void *data, const char *failure)
{
    const struct refreshing *refreshing = data;
    struct error error;

    server->refreshing = false;
    if (!failure && refreshing->wants_gate) {
        server->gate_was_down |= !refreshing->gate_was_attached;
        if (refreshing->gate_was_attached && server->store.was_missing)
            records_note_loss(server);
        server->reload_due |= refreshing->order.reload_tick != 0;
        if (arming_adopt(server, &error) < 0)
            server_fail(server, EX_UNAVAILABLE, error.text);
        else
            refresh_start(server);
        return;
    }
    if (task_was_interrupted(server, failure) && !server->policy.running) {
        server->gate_was_down |= refreshing->wants_gate; /* the next try may find the one that this has put up */
        refresh_start(server);
        return;
    }
    if (failure && !server->policy.running) {
        server_fail(server, refreshing->exit_status ? refreshing->exit_status : EX_UNAVAILABLE, failure);
        return;
    }
    if (failure) {
        error_set(&server->refresh_failure, -EIO, "cannot follow a change of the machine: %s", failure);
        log_message(LOG_ERR, "%s", server->refresh_failure.text);
        device_watch_refresh_in(server, RETRY_MS);
    } else if (take_findings(server, refreshing, &error) < 0) {
        server_fail(server, EX_OSERR, error.text);
        return;
    }
    report_reload(server, refreshing, failure);
    revisit_leases(server, failure);
    status_changed(server);
    if (server->refresh_due)
        begin(server);
}

static void begin(struct server *server)
{
    static const struct task_kind kind = {"looking at the machine", sizeof(struct refreshing), refreshing_work,
                                          refreshing_done, NULL};

    server->refresh_due = server->refreshing;
    if (server->refreshing)
        return;
    struct refresh_order order = {server->reload_due ? ++server->tick : 0, server->kfd_check_due};
    server->reload_due = server->kfd_check_due = false;
    server->refreshing = true;
    task_start(server, &kind, &order, sizeof(order), TIMEOUT_MS);
}

void refresh_start(struct server *server)
{
    server->kfd_check_due = true;
    begin(server);
}

void refresh_exemptions(struct server *server)
{
    begin(server);
}

void refresh_reload(struct server *server)
{
    server->reload_due = true;
    begin(server);
}
