#include "daemon/providers/login.h"

#include "daemon/engine/core/leases.h"
#include "daemon/loop/log.h"
#include "daemon/state/records.h"

#include <string.h>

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

        if (device->facts.mode != MODE_OPEN || device->facts.clean == CLEAN_OFF || !policy_may_order_clean(device, NULL))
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
    if (user_is_logged_in(state, uid))
        return (struct login_outcome){0};
    if (lease)
        policy_logged_in(&state->policy, &lease->model, false);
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

struct login_outcome login_open(struct engine *engine, const struct login_request *request)
{
    struct state *state = engine->state;
    uid_t uid = request->who.uid;
    struct lease *lease = login_lease_of(state, uid);
    struct device_set reserved = tenant_reserved_devices(engine->policy, uid);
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
    if (lease) {
        policy_logged_in(engine->policy, &lease->model, true);
        outcome.lease_id = lease->model.id;
    } else if (request->lease_count && device_set_empty(&reserved)) {
        outcome.lease_id = lease_at_login(engine, request);
    }
    return outcome;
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
