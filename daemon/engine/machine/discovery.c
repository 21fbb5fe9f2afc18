#include "daemon/engine/machine/discovery.h"

#include "common/base/scope.h"
#include "daemon/engine/core/leases.h"
#include "daemon/engine/core/name_service.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/engine/lease/grant.h"
#include "daemon/engine/machine/bookings.h"
#include "daemon/engine/machine/device_watch.h"
#include "daemon/engine/machine/drains.h"
#include "daemon/engine/machine/health_check.h"
#include "daemon/engine/machine/inventory.h"
#include "daemon/loop/log.h"
#include "daemon/report/warnings.h"
#include "daemon/state/records_load.h"
#include "daemon/tasks/machine/discover.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sysexits.h>
#include <unistd.h>

enum {
    TIMEOUT_MS = 150000,
    RETRY_MS = 10000,
    HANDOVER_ALLOWANCE_MS = 5000
};

struct discovery {
    bool running, has_news;
    bool gate_was_down;
    struct reload_outcome last_reload;
};

/* The cgroups of the daemon's children are outside the service's, so that stopping the service ends none of them. */
static int take_up_gate(struct host *host, struct error *error)
{
    host->cgroup_root = cgroup_open_root(error);
    if (host->cgroup_root < 0)
        return host->cgroup_root;
    host->helpers_cgroup = cgroup_make(host->cgroup_root, HELPERS_CGROUP);

    int r = host->helpers_cgroup < 0 ? host->helpers_cgroup : cgroup_make(host->helpers_cgroup, TASKS_CGROUP);
    if (r < 0)
        return error_set(error, r, "cannot make the cgroup /%s: %m", HELPERS_CGROUP);
    host->tasks_cgroup = r;
    if (flock(host->tasks_cgroup, LOCK_EX | LOCK_NB) < 0)
        return error_set(error, -EBUSY, "another gpuvaletd is enforcing on this host: stop it first");
    r = gate_open(&host->gate, error);
    if (r == 0 && (r = gate_allow(&host->gate, gate_cgroup(cgroup_id(host->tasks_cgroup)), GATE_RULE_HELPER)) < 0)
        error_set(error, r, "cannot let the daemon's helpers through the gate: %m");
    return r;
}

static void on_gate_installed(struct engine *engine, const struct task *task)
{
    const struct discover_input *input = task->input;
    const struct discover_result *result = task->result;
    struct error error;

    engine->discovery->gate_was_down |= !result->gate_was_attached;
    if (result->gate_was_attached && engine->state->store.was_missing)
        records_note_loss(engine->state);
    if (take_up_gate(&engine->host, &error) < 0) {
        loop_fail(engine->loop, EX_UNAVAILABLE, error.text);
        return;
    }
    engine->state->has_gate = true;
    engine->due.reload |= input->reloads;
    discovery_request(engine);
}

static void on_first_failure(struct engine *engine, const struct task *task)
{
    const struct discover_result *result = task->result;

    if (task->interrupted) {
        engine->discovery->gate_was_down |=
            result->installs_gate; /* the next try may find the gate that this one put up */
        discovery_request(engine);
    } else {
        /* Where the gate cannot go up, starting again would not help. */
        loop_fail(engine->loop, result->installs_gate ? EX_CONFIG : EX_UNAVAILABLE, task->failure);
    }
}

static void log_warning(const char *text, void *context)
{
    (void)context;
    log_message(LOG_WARNING, "%s", text);
}

static void take_configuration(struct engine *engine, const struct discover_result *result)
{
    struct config *config = &engine->state->config;

    if (result->reloaded) {
        *config = result->config;
        name_service_take_configuration(engine);
    }
    policy_set_settings(engine->policy, &(struct policy_settings){.enforce = config->enforce,
                                                                  .ignore_unbind_fault = config->ignore_unbind_fault,
                                                                  .holder_timeout = config->holder_timeout_ms,
                                                                  .warn_before = config->warn_ms,
                                                                  .reclaim_idle = config->reclaim_idle_ms,
                                                                  .slice_length = config->slice_ms,
                                                                  .slice_grace = config->slice_grace_ms,
                                                                  .max_bookings = config->max_bookings,
                                                                  .book_ahead = config->book_ahead_ms,
                                                                  .booking_lapse = config->booking_lapse_ms,
                                                                  .kill_grace = config->kill_grace_ms,
                                                                  .handover_time = HANDOVER_ALLOWANCE_MS});
}

static void report_kfd_lock(struct engine *engine)
{
    struct policy_lease *model;

    log_message(LOG_ERR, "no job can begin: " KFD_LOCKED_REASON);
    TAILQ_FOREACH(model, &engine->policy->granted, link)
        if (model->state == LEASE_ACTIVE)
            lease_notify(lease_of(model),
                         "ROCm programs cannot start, and those that run may stand still: " KFD_LOCKED_REASON);
    discovery_request_in(engine, RETRY_MS); /* nothing announces the end of another tool's partition switch */
}

static int take_findings(struct engine *engine, const struct discover_result *result, struct error *error)
{
    struct state *state = engine->state;
    bool starting = !engine->policy->running;
    bool was_locked = state->kfd_locked;

    take_configuration(engine, result);

    int r = inventory_apply(engine, &result->findings, engine->discovery->gate_was_down, error);
    if (r < 0)
        return r;
    drains_apply(engine);
    health_check_after_event(engine, &engine->policy->listed);
    state->problems.discovery.text[0] = '\0';
    if (result->partition_failure.text[0])
        state->problems.partition = result->partition_failure;
    if (starting || result->reloaded || result->partition_failure.text[0])
        warnings_list(state, log_warning, NULL);
    if (result->cdi_failure.text[0])
        log_warning(result->cdi_failure.text, NULL);
    if (state->kfd_locked && !was_locked)
        report_kfd_lock(engine);
    device_watch_renew(engine);
    engine->discovery->has_news = true;
    return 0;
}

static void report_reload(struct engine *engine, const struct task *task)
{
    const struct discover_result *result = task->result;
    struct reload_outcome *outcome = &engine->discovery->last_reload;

    outcome->sequence = task->tag;
    TEXT_FORMAT(outcome->failure.text, "%s", task->failure ? task->failure : result->reload_failure.text);
    if (outcome->failure.text[0])
        log_message(LOG_ERR, "%s. The old settings stay in force", outcome->failure.text);
    else
        log_message(LOG_INFO, "reloaded %s", engine->host.options.config_path);
}

static void revisit_leases(struct engine *engine, const char *failure)
{
    struct lease *lease;

    TAILQ_FOREACH(lease, &engine->state->leases, link) {
        lease_set_limits(engine->state, lease);
        policy_limits_changed(engine->policy, &lease->model);
        if (lease->work.awaits_discovery && failure) {
            lease->work.awaits_discovery = false;
            policy_admitted(engine->policy, &lease->model, failure);
        } else if (lease->work.awaits_discovery && !engine->due.discovery) {
            grant_admit(lease);
        }
    }
}

static void on_discovered(void *owner, const struct task *task)
{
    struct engine *engine = owner;
    struct state *state = engine->state;
    const struct discover_input *input = task->input;
    const struct discover_result *result = task->result;
    struct error error;

    engine->discovery->running = false;
    if (!task->failure && result->installs_gate) {
        on_gate_installed(engine, task);
        return;
    }
    if (task->failure && !engine->policy->running) {
        on_first_failure(engine, task);
        return;
    }

    if (task->failure) {
        error_set(&state->problems.discovery, -EIO, "cannot follow a change of the machine: %s", task->failure);
        log_message(LOG_ERR, "%s", state->problems.discovery.text);
        discovery_request_in(engine, RETRY_MS);
    } else if (take_findings(engine, result, &error) < 0) {
        loop_fail(engine->loop, EX_OSERR, error.text);
        return;
    }
    if (input->reloads)
        report_reload(engine, task);
    bookings_apply(engine);
    revisit_leases(engine, task->failure);
    state->changed = true;
}

/* A daemon with a state directory of its own is an experiment, and leaves the real daemon's gate alone. */
static bool owns_the_gate(const struct options *options)
{
    return !options->root[0] && geteuid() == 0 && strcmp(options->state_directory, RUNTIME_DEFAULT_DIRECTORY) == 0;
}

static void plan(const struct engine *engine, struct discover_input *input)
{
    const struct state *state = engine->state;
    bool starting = !engine->policy->running;
    const struct lease *lease;

    input->config = state->config;
    input->reloads = engine->due.reload;
    input->checks_kfd = engine->due.kfd_check;
    input->kfd_was_locked = state->kfd_locked;
    input->uninstalls_gate = starting && !state->config.enforce && owns_the_gate(state->options);
    input->ends_stray_keepers = starting && state->has_gate && state->store.damaged;
    if (input->ends_stray_keepers)
        TAILQ_FOREACH(lease, &state->leases, link)
            if (lease->power_keeper.pidref.pid && input->keepers.count < COUNT_OF(input->keepers.pids))
                input->keepers.pids[input->keepers.count++] = lease->power_keeper.pidref.pid;
    for (const struct gpu_slot *gpu = state->gpus; gpu < state->gpus + GPU_SLOTS; gpu++) {
        if (!gpu->seen_usable)
            continue;
        TEXT_FORMAT(input->known[input->known_count].pci, "%s", gpu->pci);
        input->known[input->known_count].partitioned = gpu->probed && gpu->probed->partitioned;
        input->known[input->known_count++].display = gpu->display;
    }
}

void discovery_start_if_due(struct engine *engine)
{
    if (!engine->due.discovery || engine->discovery->running)
        return;

    struct task *task = task_new(engine, &discover_task, on_discovered, engine);
    if (!task)
        return;
    plan(engine, task->input);
    engine->due.discovery = engine->due.kfd_check = engine->due.reload = false;
    engine->discovery->running = true;
    task->tag = loop_next_sequence(engine->loop);
    task_start(task, TIMEOUT_MS);
}

bool discovery_is_busy(const struct engine *engine)
{
    return engine->due.discovery || engine->discovery->running;
}

bool discovery_take_news(struct engine *engine)
{
    bool has_news = engine->discovery->has_news;

    engine->discovery->has_news = false;
    return has_news;
}

const struct reload_outcome *discovery_last_reload(const struct engine *engine)
{
    return &engine->discovery->last_reload;
}

int discovery_open(struct engine *engine)
{
    engine->discovery = calloc(1, sizeof(*engine->discovery));
    return engine->discovery ? 0 : -ENOMEM;
}

void discovery_close(struct engine *engine)
{
    free(engine->discovery);
}
