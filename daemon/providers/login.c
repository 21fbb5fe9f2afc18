#include "daemon/providers/login.h"

#include "daemon/engine/core/leases.h"
#include "daemon/loop/log.h"
#include "daemon/state/records.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

static struct lease *login_lease_of(const struct state *state, uid_t uid)
{
    struct lease *lease;

    TAILQ_FOREACH(lease, &state->leases, link)
        if (lease->model.request.kind == LEASE_LOGIN && lease->who.uid == uid && lease->model.state < LEASE_ENDING)
            return lease;
    return NULL;
}

/* A device that is leased is cleaned when its lease ends, and not here. */
static struct device_set clean_open_devices(struct policy *policy)
{
    struct device_set devices = {0};

    FOR_EACH_DEVICE(slot, &policy->listed) {
        struct policy_device *device = &policy->devices[slot];

        if (device->facts.mode != MODE_OPEN || device->facts.clean == CLEAN_OFF ||
            !policy_may_order_clean(device, NULL))
            continue;
        device_set_add(&devices, slot);
        policy_order_clean(policy, device);
    }
    return devices;
}

static struct login_outcome log_out(struct login *login)
{
    struct state *state = login->engine->state;
    uid_t uid = login->uid;
    struct lease *lease = login_lease_of(state, uid);

    record_drop(state, &login->record);
    login_free(login);
    if (lease && !user_login_keeps_lease(state, uid))
        policy_logged_in(&state->policy, &lease->model, false);
    if (user_is_logged_in(state, uid))
        return (struct login_outcome){0};
    return (struct login_outcome){.cleaning = clean_open_devices(&state->policy)};
}

static void on_leader_exit(void *login)
{
    log_out(login);
}

static void watch_leader(struct engine *engine, struct login *login)
{
    login->engine = engine;
    pid_watch_start(engine->loop, &login->leader, on_leader_exit, login);
}

static uint64_t lease_at_login(struct engine *engine, const struct login_request *login)
{
    struct lease *lease = lease_new(engine->state, LEASE_LOGIN, &login->who, "");
    uint64_t id = engine->state->next_lease_id;
    struct refusal refusal;

    if (!lease)
        return 0;
    user_suggest_name(lease->user, login->user_name);
    lease_name_tenant(lease);
    lease_set_limits(engine->state, lease);
    lease_set_wait(engine->state, lease, 0);
    lease->model.request.count = login->lease_count;
    lease->model.request.duration = lease->model.request.max_duration;
    lease_submit(engine, lease, &refusal);
    return id;
}

/* Keeps the user's login lease, or asks for one. Returns its id, or 0 when there is to be none. */
static uint64_t keep_or_lease(struct engine *engine, const struct login_request *request)
{
    struct lease *lease = login_lease_of(engine->state, request->who.uid);
    struct device_set reserved = tenant_reserved_devices(engine->policy, request->who.uid);

    if (!lease)
        return request->lease_count && device_set_empty(&reserved) ? lease_at_login(engine, request) : 0;
    policy_logged_in(engine->policy, &lease->model, true);
    return lease->model.id;
}

/* Nothing says which of a user's waiting logins has opened the terminal, so all of them count from now on. */
static void take_terminal(struct engine *engine, const char *name)
{
    char path[PATH_MAX];
    struct stat terminal;
    struct login *login;
    bool first = true;

    TEXT_FORMAT(path, "%s/dev/pts/%s", engine->host.options.root, name);
    if (stat(path, &terminal) < 0)
        return;
    LIST_FOREACH(login, &engine->state->logins, link) {
        if (login->uid != terminal.st_uid || login->lease_count == 0)
            continue;
        const struct login_request request = {
            .who = {.uid = login->uid, .group_count = login->group_count, .groups = login->groups},
            .user_name = login->user_name,
            .lease_count = login->lease_count};

        login->lease_count = 0;
        if (first && (login->lease_id = keep_or_lease(engine, &request))) {
            TEXT_FORMAT(login->terminal, "%s", name);
            engine->state->terminals_to_tell = true;
        }
        first = false;
    }
}

static void on_terminals_changed(void *context)
{
    struct engine *engine = context;
    _Alignas(struct inotify_event) char events[4096];
    ssize_t size = read(fd_watch_fd(&engine->state->terminals), events, sizeof(events));
    const struct login *login;
    bool awaited = false;
    int watch = -1;

    for (ssize_t at = 0; at < size;) {
        const struct inotify_event *event = (const void *)(events + at);

        if (event->len > 0) {
            take_terminal(engine, event->name);
            watch = event->wd;
        }
        at += (ssize_t)(sizeof(*event) + event->len);
    }
    LIST_FOREACH(login, &engine->state->logins, link)
        awaited |= login->lease_count > 0;
    if (!awaited && watch >= 0)
        inotify_rm_watch(fd_watch_fd(&engine->state->terminals), watch);
}

/* sshd makes a terminal as root, and then gives it to the user. */
static bool await_terminal(struct engine *engine, struct login *login, const struct login_request *request)
{
    struct fd_watch *terminals = &engine->state->terminals;
    char path[PATH_MAX];

    TEXT_FORMAT(path, "%s/dev/pts", engine->host.options.root);
    if (fd_watch_fd(terminals) < 0) {
        int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);

        if (fd < 0)
            return false;
        fd_watch_start(engine->loop, terminals, fd, on_terminals_changed, engine);
    }
    login->groups = calloc(request->who.group_count + 1, sizeof(gid_t));
    login->user_name = request->user_name ? strdup(request->user_name) : NULL;
    if (!login->groups || inotify_add_watch(fd_watch_fd(terminals), path, IN_CREATE | IN_ATTRIB) < 0)
        return false;
    for (; login->group_count < request->who.group_count; login->group_count++)
        login->groups[login->group_count] = request->who.groups[login->group_count];
    login->lease_count = request->lease_count;
    return true;
}

struct login_outcome login_open(struct engine *engine, const struct login_request *request)
{
    struct state *state = engine->state;
    uid_t uid = request->who.uid;
    bool first = !user_is_logged_in(state, uid);
    struct login *login = login_new(state, uid, request->leader);
    struct login_outcome outcome = {0};

    if (!login)
        return outcome;
    watch_leader(engine, login);

    int r = record_login(state, login);
    if (r < 0)
        log_message(LOG_ERR, "cannot store a login in %s: %s", state->options->state_directory, strerror(-r));
    if (first)
        outcome.cleaning = clean_open_devices(engine->policy);
    if (!request->needs_terminal)
        outcome.lease_id = keep_or_lease(engine, request);
    else if (!await_terminal(engine, login, request))
        log_message(LOG_ERR, "a login of uid %u gets no GPU, because /dev/pts cannot be watched: %m", uid);
    return outcome;
}

struct error login_describe_lease(const struct state *state, const struct lease *lease)
{
    struct error line = {
        "no GPU could be leased to you at login: see `gpuvalet status`; `gpuvalet reserve` waits for one"};

    if (lease && lease->model.state == LEASE_ACTIVE) {
        devices_describe(&state->policy, &lease->model.devices, line.text, sizeof(line.text) / 2);
        TEXT_APPEND(line.text, ": leased to you until your last logout");
    }
    return line;
}

void logins_announce(struct engine *engine)
{
    struct state *state = engine->state;
    struct login *login;

    if (!state->terminals_to_tell)
        return;
    state->terminals_to_tell = false;
    LIST_FOREACH(login, &state->logins, link) {
        const struct lease *lease = login->terminal[0] ? lease_find(state, login->lease_id) : NULL;

        if (lease && lease->model.state < LEASE_ACTIVE) {
            state->terminals_to_tell = true;
        } else if (login->terminal[0]) {
            write_to_terminals(engine, login->uid, login->terminal, login_describe_lease(state, lease).text);
            login->terminal[0] = '\0';
        }
    }
}

struct login_outcome login_close(struct engine *engine, uid_t uid, pid_t leader)
{
    struct login *login;

    LIST_FOREACH(login, &engine->state->logins, link)
        if (login->uid == uid && login->leader.pidref.pid == leader)
            return log_out(login);
    return (struct login_outcome){0};
}

void logins_restore(struct engine *engine)
{
    struct login *login;
    struct lease *lease;

    LIST_FOREACH(login, &engine->state->logins, link)
        watch_leader(engine, login);
    TAILQ_FOREACH(lease, &engine->state->leases, link)
        if (lease->model.request.kind == LEASE_LOGIN && !user_is_logged_in(engine->state, lease->who.uid))
            policy_logged_in(engine->policy, &lease->model, false);
}
