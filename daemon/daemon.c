#include "daemon/daemon.h"

#include "common/base/error.h"
#include "common/base/scope.h"
#include "daemon/api/api.h"
#include "daemon/api/notify.h"
#include "daemon/config/load.h"
#include "daemon/engine/dispatch.h"
#include "daemon/engine/machine/discovery.h"
#include "daemon/engine/setup.h"
#include "daemon/loop/log.h"
#include "daemon/loop/service_manager.h"
#include "daemon/providers/cgroup_watch.h"
#include "daemon/providers/jobs/jobs.h"
#include "daemon/providers/login.h"
#include "daemon/providers/services.h"
#include "daemon/state/device.h"
#include "daemon/state/ending.h"
#include "daemon/state/login.h"
#include "daemon/state/records_load.h"

#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sysexits.h>

enum {
    READY_WAIT_MS = 60000,
    SIGNALS = 4
};

struct daemon {
    struct loop loop;
    struct service_manager manager;
    struct loop_source signals[SIGNALS];
    uint64_t descriptor_limit;
    bool serving, announced;
    struct timer ready_deadline;

    struct ipc ipc;
    struct api api;
    struct jobs jobs;
    struct engine engine;
    struct reporter reporter;
    struct state state;
};

/* Services that are ordered after us are to find their leases in force. */
static void announce_once_ready(struct daemon *daemon)
{
    const struct state *state = &daemon->state;

    if (daemon->announced || (timer_is_set(&daemon->ready_deadline) &&
                              (engine_is_preparing(&daemon->engine) || services_are_preparing(&daemon->engine))))
        return;
    daemon->announced = true;
    timer_stop(&daemon->ready_deadline);
    malloc_trim(0); /* the start has freed large buffers */
    log_message(LOG_INFO, "ready, with %u GPU%s%s", state->machine.gpu_count, state->machine.gpu_count == 1 ? "" : "s",
                state->config.enforce ? "" : "; Enforce=no, so this only keeps the books");
    service_manager_notify(&daemon->manager, "READY=1");
}

static void before_event(void *context)
{
    struct daemon *daemon = context;

    policy_set_time(&daemon->state.policy, daemon->loop.now);
}

/* The event has told the policy what happened. Here the daemon acts on that, and then tells its clients. */
static void after_event(void *context)
{
    struct daemon *daemon = context;

    if (!daemon->serving) {
        loop_end_round(&daemon->loop); /* no event may come between the first discovery and start_serving */
        return;
    }
    if (discovery_take_news(&daemon->engine))
        services_reconcile(&daemon->engine);
    dispatch_actions(&daemon->engine);
    if (daemon->loop.stopping)
        return;
    logins_announce(&daemon->engine);
    jobs_advance(&daemon->jobs);
    api_flush(&daemon->api);
    discovery_start_if_due(&daemon->engine);
    announce_once_ready(daemon);
}

static void on_stop(void *context)
{
    struct daemon *daemon = context;

    loop_stop(&daemon->loop);
}

static void on_hangup(void *context)
{
    struct daemon *daemon = context;

    discovery_request_reload(&daemon->engine);
}

static void on_child_exit(void *context)
{
    (void)context;
    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
}

static void watch_signals(struct daemon *daemon)
{
    static const struct {
        int number;
        loop_callback *callback;
    } handlers[SIGNALS] = {{SIGTERM, on_stop}, {SIGINT, on_stop}, {SIGHUP, on_hangup}, {SIGCHLD, on_child_exit}};

    (void)signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < SIGNALS; i++) {
        loop_source_assign(&daemon->loop, &daemon->signals[i], handlers[i].number, EV_SIGNAL | EV_PERSIST,
                           handlers[i].callback, daemon);
        event_add(&daemon->signals[i].event, NULL);
    }
}

static bool build(struct daemon *daemon, const struct options *options)
{
    struct rlimit files;

    if (getrlimit(RLIMIT_NOFILE, &files) < 0 ||
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}) < 0 ||
        loop_open(&daemon->loop, before_event, after_event, daemon) < 0)
        return false;
    daemon->descriptor_limit = files.rlim_max;
    log_start(daemon->loop.events);
    watch_signals(daemon);
    state_init(&daemon->state, options);
    daemon->reporter.state = &daemon->state;
    engine_init(&daemon->engine, &daemon->loop, &daemon->state, &daemon->reporter, notify_lease_clients);
    ipc_init(&daemon->ipc, &daemon->loop, &daemon->engine.host.tasks_cgroup);
    return true;
}

/* Reads the configuration and the stored state. Clients can connect from here on, and wait. */
static void load(void *context)
{
    struct daemon *daemon = context;
    struct state *state = &daemon->state;
    const struct options *options = state->options;
    struct error error;

    if (service_manager_open(&daemon->manager, &daemon->loop) < 0)
        loop_fail(&daemon->loop, EX_OSERR, "cannot start the watchdog's timer: out of memory or descriptors");
    else if (config_load(options->config_path, options->config_required, &state->config, &error) < 0)
        loop_fail(&daemon->loop, EX_CONFIG, error.text);
    else if (store_open(&state->store, options->state_directory, &error) < 0 ||
             listener_open(&daemon->ipc.listener, &daemon->loop, options->socket_path, &error) < 0 ||
             records_load(state, &error) < 0)
        loop_fail(&daemon->loop, EX_UNAVAILABLE, error.text);
    else if (engine_open(&daemon->engine) < 0)
        loop_fail(&daemon->loop, EX_OSERR, "cannot start: out of memory or descriptors");
    else if (history_feed_open(&daemon->reporter.history, &daemon->loop, options->history_directory, &error) < 0)
        log_message(LOG_ERR, "%s; going on without a history", error.text);
}

/* Finds the GPUs and puts the gate up. The first discovery that succeeds also restores the stored leases. */
static void discover(struct daemon *daemon)
{
    while (!daemon->loop.stopping && !daemon->state.policy.running) {
        discovery_start_if_due(&daemon->engine);
        if (!daemon->loop.stopping)
            loop_run_once(&daemon->loop);
    }
}

static void start_serving(void *context)
{
    struct daemon *daemon = context;

    logins_restore(&daemon->engine);
    cgroup_watch_review(&daemon->engine);
    jobs_open(&daemon->jobs, &daemon->engine);
    engine_start(&daemon->engine);
    if (daemon->loop.stopping)
        return;
    api_start(&daemon->api, &daemon->engine, &daemon->ipc, daemon->descriptor_limit);
    timer_set_in(&daemon->loop, &daemon->ready_deadline, READY_WAIT_MS, NULL, NULL);
    daemon->serving = true;
}

static void report_exit(struct daemon *daemon)
{
    const struct loop *loop = &daemon->loop;

    if (loop->exit_status != EX_OK)
        service_manager_notify(&daemon->manager, loop->exit_status == EX_CONFIG
                                                     ? "STATUS=The configuration is wrong: see the journal"
                                                     : "STATUS=Failed");
    service_manager_notify(&daemon->manager, "STOPPING=1");
    if (loop->exit_status != EX_OK && !daemon->announced)
        listener_report_failure(&daemon->ipc.listener, loop->failure.text);
}

static void take_down(struct daemon *daemon)
{
    struct state *state = &daemon->state;

    daemon->loop.stopping = true;
    cgroup_watch_close(&daemon->engine);
    engine_close(&daemon->engine);
    ipc_close(&daemon->ipc);
    api_close(&daemon->api);
    jobs_close(&daemon->jobs);
    leases_free(state);
    logins_free(state);
    endings_free(state);
    users_free(state);
    devices_free(state);
    policy_free(&state->policy);
    history_feed_close(&daemon->reporter.history);
    store_close(&state->store);

    timer_stop(&daemon->ready_deadline);
    for (size_t i = 0; i < SIGNALS; i++)
        loop_source_stop(&daemon->signals[i]);
    service_manager_close(&daemon->manager);
    log_stop();
    loop_close(&daemon->loop);
}

int daemon_run(const struct options *options)
{
    /* The large tables are mostly empty, and each task would copy or split a huge page. */
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    umask(022);

    AUTO_FREE struct daemon *daemon = calloc(1, sizeof(*daemon));
    if (!daemon || !build(daemon, options)) {
        log_message(LOG_ERR, "cannot start: out of memory or descriptors");
        return EX_OSERR;
    }
    loop_call(&daemon->loop, load, daemon);
    discover(daemon);
    if (!daemon->loop.stopping)
        loop_call(&daemon->loop, start_serving, daemon);
    loop_run(&daemon->loop);
    report_exit(daemon);
    take_down(daemon);
    return daemon->loop.exit_status;
}
