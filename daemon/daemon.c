/* The daemon's start and stop, and its dealings with systemd. */
#include "daemon/daemon.h"

#include "common/base/scope.h"
#include "daemon/api/status.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/engine/lease/kept_memory.h"
#include "daemon/engine/machine/device_watch.h"
#include "daemon/engine/machine/directory.h"
#include "daemon/engine/machine/discovery.h"
#include "daemon/engine/machine/drains.h"
#include "daemon/engine/machine/history.h"
#include "daemon/engine/machine/repartition.h"
#include "daemon/engine/machine/resets.h"
#include "daemon/ipc/closer.h"
#include "daemon/ipc/fair_queue.h"
#include "daemon/ipc/listener.h"
#include "daemon/loop/log.h"
#include "daemon/loop/wall_clock.h"
#include "daemon/providers/login.h"
#include "daemon/state/device.h"
#include "daemon/state/records.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <sysexits.h>
#include <systemd/sd-daemon.h>

enum {
    READY_WAIT_MS = 60000
};

static const int handled_signals[] = {SIGTERM, SIGINT, SIGHUP, SIGCHLD};

struct lifetime {
    struct event signals[COUNT_OF(handled_signals)];
    struct event watchdog;
};

/* Not sd_notify, which waits for as long as systemd is busy or frozen. */
static void notify(struct server *server, const char *assignment)
{
    if (server->notifications.socket)
        backlog_send(&server->notifications, assignment);
}

void server_fail(struct server *server, int exit_status, const char *message)
{
    log_message(LOG_ERR, "%s", message);
    notify(server, exit_status == EX_CONFIG ? "STATUS=The configuration is wrong: see the journal" : "STATUS=Failed");
    listener_leave_word(server, message);
    server->exit_status = exit_status;
    server->stopping = true;
    event_base_loopbreak(server->events);
}

static void on_signal(evutil_socket_t number, short what, void *argument)
{
    struct server *server = argument;

    (void)what;
    server_wake(server);
    if (number == SIGCHLD) {
        while (waitpid(-1, NULL, WNOHANG) > 0)
            continue;
    } else if (number == SIGHUP) {
        refresh_reload(server);
        server_settle(server);
    } else {
        server->stopping = true;
        event_base_loopbreak(server->events);
    }
}

static void on_watchdog(evutil_socket_t fd, short what, void *server)
{
    uint64_t expiries;

    (void)what;
    if (read(fd, &expiries, sizeof(expiries)) > 0)
        notify(server, "WATCHDOG=1");
}

/* On a timerfd, as the event loop's coarse clock can take two wake-ups to reach a deadline. */
static bool start_watchdog(struct server *server, struct event *watchdog)
{
    uint64_t microseconds;

    if (sd_watchdog_enabled(0, &microseconds) <= 0)
        return true;
    struct timespec half = {(time_t)(microseconds / 2 / 1000000), (long)(microseconds / 2 % 1000000 * 1000)};
    int timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    event_assign(watchdog, server->events, timer, EV_READ | EV_PERSIST, on_watchdog, server);
    return timer >= 0 && timerfd_settime(timer, 0, &(struct itimerspec){half, half}, NULL) == 0 &&
           event_add(watchdog, NULL) == 0;
}

void server_start_serving(struct server *server)
{
    resets_start(server);
    vigils_check(server);
    listener_start(server);
    if (access(server->memory_directory, F_OK) == 0)
        kept_memory_review(server);
    timer_set(server, &server->ready_deadline, server->policy.now + READY_WAIT_MS);
}

static bool is_still_preparing(const struct server *server)
{
    const struct policy_lease *lease;

    FOR_EACH_DEVICE(slot, &server->policy.listed)
        if (device_state(&server->policy.devices[slot]) == STATE_CLEANING || server->policy.devices[slot].isolating)
            return true;
    TAILQ_FOREACH(lease, &server->policy.granted, link)
        if (lease->request.kind == LEASE_SERVICE && lease->state == LEASE_ADMITTING)
            return true;
    return server->refreshing || drains_are_being_written(server) || services_await_driver(server);
}

/* Services that are ordered after us find their leases in force. */
void server_consider_ready(struct server *server)
{
    if (server->announced || (is_still_preparing(server) && evtimer_pending(&server->ready_deadline, NULL)))
        return;
    server->announced = true;
    event_del(&server->ready_deadline);
    log_message(LOG_INFO, "ready, with %u GPU%s%s", server->machine->gpu_count,
                server->machine->gpu_count == 1 ? "" : "s",
                server->config.enforce ? "" : "; Enforce=no, so this only keeps the books");
    notify(server, "READY=1");
}

static void watch_lifetime(struct server *server, struct lifetime *lifetime)
{
    (void)signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < COUNT_OF(handled_signals); i++) {
        evsignal_assign(&lifetime->signals[i], server->events, handled_signals[i], on_signal, server);
        event_add(&lifetime->signals[i], NULL);
    }
    if (!start_watchdog(server, &lifetime->watchdog))
        server_fail(server, EX_OSERR, "cannot start the watchdog's timer: out of memory or descriptors");
}

static struct event_base *new_event_base(void)
{
    struct event_config *settings = event_config_new();

    if (!settings)
        return NULL;
    /* Not PRECISE_TIMER, which costs a system call at each poll. */
    event_config_set_flag(settings, EVENT_BASE_FLAG_NO_CACHE_TIME | EVENT_BASE_FLAG_NOLOCK);
    struct event_base *events = event_base_new_with_config(settings);
    event_config_free(settings);
    return events;
}

static bool server_init(struct server *server, const struct options *options)
{
    struct rlimit files;

    server->options = *options;
    server->gate = GATE_ABSENT;
    server->cgroup_root = server->helpers_cgroup = server->tasks_cgroup = server->store.fd = -1;
    TAILQ_INIT(&server->peers);
    TAILQ_INIT(&server->deferred_peers);
    TAILQ_INIT(&server->tenancies);
    TAILQ_INIT(&server->tenancies_to_tell);
    policy_init(&server->policy);
    server_wake(server);
    if (getrlimit(RLIMIT_NOFILE, &files) < 0 ||
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}) < 0)
        return false;
    server->descriptor_limit = files.rlim_max;
    server->machine = calloc(1, sizeof(*server->machine));
    server->events = new_event_base();
    if (asprintf(&server->power_directory, "%s/power", options->state_directory) < 0)
        server->power_directory = NULL;
    if (asprintf(&server->doorbell_directory, "%s/doorbells", options->state_directory) < 0)
        server->doorbell_directory = NULL;
    if (asprintf(&server->memory_directory, "%s/memory", options->state_directory) < 0)
        server->memory_directory = NULL;
    if (!server->machine || !server->events || !server->power_directory || !server->doorbell_directory ||
        !server->memory_directory)
        return false;
    log_start(server->events);
    server->notifications.socket = getenv("NOTIFY_SOCKET");
    backlog_start(&server->notifications, server->events);
    turns_init(server);
    evtimer_assign(&server->renumber, server->events, server_on_renumber, server);
    evtimer_assign(&server->ready_deadline, server->events, server_on_deadline, server);
    return status_feed_open(server) == 0 && clock_watch_open(server) == 0;
}

static int server_open(struct server *server, struct error *error)
{
    const struct options *options = &server->options;

    if (config_load(options->config_path, options->config_required, &server->config, error) < 0)
        return EX_CONFIG;
    if (store_open(&server->store, options->state_directory, error) < 0 || listener_open(server, error) < 0 ||
        records_load(server, error) < 0 || drains_open(server, error) < 0 || device_watch_open(server, error) < 0 ||
        resets_open(server, error) < 0)
        return EX_UNAVAILABLE;
    history_service_open(server);
    refresh_start(server);
    lookups_begin(server);
    return EX_OK;
}

/* Leases, the gate, workers and power keepers all stay. */
static void server_close(struct server *server)
{
    server->stopping = true;
    tasks_abandon(server);
    while (!TAILQ_EMPTY(&server->peers))
        peer_free(TAILQ_FIRST(&server->peers));
    while (!TAILQ_EMPTY(&server->tenancies))
        tenancy_free(TAILQ_FIRST(&server->tenancies));
    sessions_free(server);
    accounts_free(server);
    repartition_free(server);
    for (unsigned slot = 0; slot < DEVICE_SLOTS; slot++)
        station_free(server->stations[slot]);
    policy_free(&server->policy);
    listener_close(server);
    closer_free(server);
    kept_memory_free(server);
    device_watch_close(server);
    resets_close(server);
    status_feed_close(server);
    history_service_close(server);
    gate_close(&server->gate);
    store_close(&server->store);
    drains_close(server);
    clock_watch_close(server);
    backlog_stop(&server->notifications);
    log_stop();
    if (server->events)
        event_base_free(server->events);
    free(server->power_directory);
    free(server->doorbell_directory);
    free(server->memory_directory);
    free(server->machine);
}

int server_run(const struct options *options)
{
    /* Its large tables are mostly empty, and each helper would copy or split a huge page. */
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    AUTO_FREE struct server *server = calloc(1, sizeof(*server));
    struct lifetime lifetime;
    struct error error;

    if (!server || !server_init(server, options)) {
        log_message(LOG_ERR, "cannot start: out of memory or descriptors");
        return EX_OSERR;
    }
    umask(022);
    watch_lifetime(server, &lifetime);
    int status = server_open(server, &error);
    if (status != EX_OK)
        server_fail(server, status, error.text);
    if (!server->stopping)
        event_base_dispatch(server->events);
    notify(server, "STOPPING=1");
    if (server->exit_status != EX_OK && !server->announced)
        listener_turn_away(server);
    server_close(server);
    return server->exit_status;
}
