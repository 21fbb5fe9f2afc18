/* gpuvalet-kubelet: offers the daemon's GPUs to Kubernetes. It stores nothing that it needs again but files in /run, so
 * it may be killed at any time. The daemon has the leases, and the kubelet repeats any call that has failed. */
#include "client/kubelet/agents.h"
#include "client/kubelet/allocations.h"
#include "client/kubelet/claim_lease.h"
#include "client/kubelet/device_plugin.h"
#include "client/kubelet/devices.h"
#include "client/kubelet/dra.h"
#include "client/kubelet/kubeconfig.h"
#include "client/kubelet/slice.h"
#include "client/output/output.h"
#include "common/base/directory.h"
#include "common/base/file.h"
#include "common/base/scope.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <systemd/sd-daemon.h>

enum {
    HOOK_GRACE_SECONDS = 5,
    DAEMON_RESTART_SECONDS = 10 /* a pod that is admitted while its GPU is Unhealthy fails, so wait that out */
};

struct program {
    struct plugin plugin;
    struct agents agents;
    struct event_base *events;
    struct gpuvalet_watch *watch;
    struct event *daemon_timer; /* pending while the daemon is away but not yet lost */
    bool connected, stopping;
};

static void publish(struct plugin *plugin)
{
    device_plugin_update(plugin);
    if (!plugin->options.dra)
        return;
    slice_update(plugin);
    dra_report_health(plugin);
    dra_check_unused_claims(plugin);
}

static void on_health_timer(evutil_socket_t fd, short what, void *context)
{
    struct plugin *plugin = context;

    (void)fd, (void)what;
    if (dra_report_health(plugin))
        evtimer_add(plugin->health_timer, &(struct timeval){.tv_sec = DRA_HEALTH_SECONDS});
}

static void on_claims_timer(evutil_socket_t fd, short what, void *plugin)
{
    (void)fd, (void)what;
    dra_check_unused_claims(plugin);
}

static void on_daemon_timer(evutil_socket_t fd, short what, void *context)
{
    struct plugin *plugin = context;

    (void)fd, (void)what;
    say("gpuvaletd has not answered for %d s, so no GPU is offered: start gpuvalet.service", DAEMON_RESTART_SECONDS);
    plugin->daemon_lost = true;
    publish(plugin);
}

static void await_daemon(struct program *program)
{
    program->connected = false;
    if (!program->plugin.daemon_lost && !evtimer_pending(program->daemon_timer, NULL))
        evtimer_add(program->daemon_timer, &(struct timeval){.tv_sec = DAEMON_RESTART_SECONDS});
}

static void take_gpus(struct program *program, struct gpuvalet_list *gpus)
{
    struct plugin *plugin = &program->plugin;

    gpuvalet_list_free(plugin->gpus);
    plugin->gpus = gpus;
    plugin->daemon_lost = false;
    evtimer_del(program->daemon_timer);
    if (!program->connected) {
        size_t count = devices_of(gpus).count;

        say("offering %zu of this host's GPUs and partitions%s", count,
            count > 0 ? "" : ": give the cluster some with Scheduler=yes in gpuvalet.conf");
        agents_update(&program->agents);
    }
    program->connected = true;
    publish(plugin);
}

static void on_daemon_event(evutil_socket_t fd, short what, void *context)
{
    struct program *program = context;
    struct gpuvalet_list *gpus;
    int r = gpuvalet_watch_dispatch(program->watch, &gpus);

    (void)fd, (void)what;
    if (r > 0)
        take_gpus(program, gpus);
    else if (r < 0)
        await_daemon(program);
}

static void on_stop_signal(evutil_socket_t number, short what, void *program)
{
    (void)number, (void)what;
    ((struct program *)program)->stopping = true;
}

static void run_loop(struct program *program)
{
    struct event *events[] = {
        event_new(program->events, gpuvalet_watch_fd(program->watch), EV_READ | EV_PERSIST, on_daemon_event, program),
        evsignal_new(program->events, SIGTERM, on_stop_signal, program),
        evsignal_new(program->events, SIGINT, on_stop_signal, program)};

    for (size_t i = 0; i < COUNT_OF(events); i++)
        event_add(must(events[i]), NULL);
    await_daemon(program);
    sd_notify(0, "READY=1");
    while (!program->stopping && event_base_loop(program->events, EVLOOP_ONCE) == 0)
        scratch_free();
    for (size_t i = 0; i < COUNT_OF(events); i++)
        event_free(events[i]);
}

static int open_sockets(struct plugin *plugin, struct error *error)
{
    const char *registry = format("%s/plugins_registry", plugin->options.kubelet_dir);
    int r = directory_make_private(registry);

    if (r < 0)
        return error_set(error, r, "cannot make %s: %m. Run as root, or check --kubelet-dir", registry);
    r = grpc_listen(plugin->server, format("%s/gpuvalet-device.sock", registry), device_plugin_methods, error);
    if (r == 0 && plugin->options.dra)
        r = grpc_listen(plugin->server, format("%s/gpuvalet-dra.sock", registry), dra_methods, error);
    return r;
}

static int serve(struct program *program, struct error *error)
{
    struct plugin *plugin = &program->plugin;
    int r = gpuvalet_watch_new(&program->watch);

    if (r < 0)
        return error_set(error, r, "%s", gpuvalet_error());
    program->events = must(event_base_new());
    program->daemon_timer = must(evtimer_new(program->events, on_daemon_timer, plugin));
    plugin->health_timer = must(evtimer_new(program->events, on_health_timer, plugin));
    plugin->claims_timer = must(evtimer_new(program->events, on_claims_timer, plugin));
    plugin->server = grpc_server_new(program->events, plugin);
    tasks_open(&plugin->tasks, program->events, plugin->server, plugin);
    r = agents_open(&program->agents, plugin, program->events, error);
    r = r < 0 || !plugin->options.dra ? r : allocations_open(plugin, program->events, slice_update, error);
    r = r < 0 ? r : open_sockets(plugin, error);
    if (r == 0)
        run_loop(program);
    allocations_close(plugin);
    agents_close(&program->agents);
    tasks_close(&plugin->tasks);
    grpc_server_free(plugin->server);
    event_free(plugin->health_timer);
    event_free(plugin->claims_timer);
    event_free(program->daemon_timer);
    event_base_free(program->events);
    gpuvalet_list_free(plugin->gpus);
    gpuvalet_watch_free(program->watch);
    return r;
}

/* Returns a descriptor that holds a lock, as a second plugin would take the sockets from the first. */
static int open_directories(const struct options *options, struct error *error)
{
    int r = options->dra ? directory_make_private(options->cdi_dir) : 0;

    if (r < 0)
        return error_set(error, r, "cannot make %s: %m. Run as root, or give --cdi-dir", options->cdi_dir);
    r = directory_make_private(options->runtime_dir);
    AUTO_CLOSE int lock = r < 0 ? r : file_open(O_RDONLY | O_DIRECTORY, "%s", options->runtime_dir);
    if (lock < 0)
        return error_set(error, lock, "cannot make %s: %m. Run as root, or give --runtime-dir", options->runtime_dir);
    if (flock(lock, LOCK_EX | LOCK_NB) < 0)
        return error_set(error, -EBUSY, "another gpuvalet-kubelet is using %s: stop it first", options->runtime_dir);
    return fd_take(&lock);
}

static void on_hook_overdue(int number)
{
    static const char message[] =
        "gpuvalet-kubelet: gpuvaletd does not answer: see `systemctl status gpuvalet` on the node\n";

    (void)number;
    _exit(write(STDERR_FILENO, message, sizeof(message) - 1) < 0 ? EX_IOERR : EX_UNAVAILABLE);
}

/* A call to a daemon that hangs can outlast the hook's deadline, and a hook that the runtime kills names no cause. */
static int run_hook(const struct options *options, struct error *error)
{
    (void)signal(SIGALRM, on_hook_overdue);
    alarm((unsigned)(options->hook_timeout_ms / 1000) + HOOK_GRACE_SECONDS);
    return claim_add_pod(options, options->hook, error);
}

static int run(struct program *program, struct error *error)
{
    const struct options *options = &program->plugin.options;
    struct kubeconfig kubeconfig;

    if (options->hook)
        return run_hook(options, error);
    if (options->dra && kubeconfig_load(options->kubeconfig, &kubeconfig, error) < 0)
        return -ENOTSUP;
    AUTO_CLOSE int lock = open_directories(options, error);
    return lock < 0 ? lock : serve(program, error);
}

int main(int argc, char **argv)
{
    struct program program = {0};
    struct error error;

    options_parse(&program.plugin.options, argc, argv);
    (void)signal(SIGPIPE, SIG_IGN);
    int r = run(&program, &error);
    if (r < 0)
        say("%s", error.text);
    scratch_free();
    return r < 0 ? exit_status_of(r) : EX_OK;
}
