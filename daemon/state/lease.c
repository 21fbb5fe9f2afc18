#include "daemon/state/lease.h"

#include "common/base/command_line.h"
#include "common/base/hash.h"
#include "common/base/scope.h"
#include "daemon/policy/tenant_id.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

enum {
    HANDOVER_PATIENCE_MS = 15000,
    VM_PATIENCE_MS = 120000 /* a GPU that has just left another VM also has a canary and a wipe */
};

uint64_t name_hash(const char *name)
{
    return hash_bytes(name, strlen(name));
}

uint64_t service_tenant_id(const char *unit)
{
    return name_hash(unit) | TENANT_SERVICE;
}

void lease_name_tenant(struct lease *lease)
{
    struct tenant *tenant = &lease->model.request.tenant;

    TEXT_FORMAT(tenant->name, "%s", lease->user->name);
    if (lease->who.owner)
        TEXT_APPEND(tenant->name, " (uid %u)", lease->who.uid);
}

static void set_tenant(const struct state *state, struct lease *lease)
{
    const struct credentials *who = &lease->who;
    struct request *request = &lease->model.request;

    lease->user->leases++;
    lease->user->wants_groups |= who->chose_groups;
    request->owner = lease->user->uid;
    request->contained = who->contained;
    request->tenant.id = who->uid == CONTAINED_ROOT ? 0 : who->uid;
    /* Containers of different owners run as the same few uids, so each such lease is a tenant of its own. */
    if (who->stranger || who->uid == CONTAINED_ROOT)
        request->tenant.id |= (state->next_lease_id << 32) & (TENANT_CONTAINER - 1);
    request->tenant.owner = who->owner;
    lease_name_tenant(lease);
}

struct lease *lease_new(struct state *state, enum lease_kind kind, const struct credentials *who, const char *note)
{
    struct lease *lease = calloc(1, sizeof(*lease));
    bool has_user =
        !lease_kind_info(kind)->configured && !lease_kind_info(kind)->kubernetes && !lease_kind_info(kind)->passthrough;

    if (!lease)
        return NULL;
    lease->worker_socket = lease->work.timeslice_commands = -1;
    lease->exit_status = -1;
    lease->used_ms = NEVER;
    lease->model.request = (struct request){.kind = kind, .count = 1, .give_up_at = NEVER, .duration = NEVER};
    TAILQ_INSERT_TAIL(&state->leases, lease, link);
    state->lease_count++;

    gid_t *groups = calloc(who->group_count + 1, sizeof(gid_t));
    lease->who = *who;
    lease->who.groups = groups;
    lease->note = strdup(note ? note : "");
    lease->user = has_user ? user_get(state, who->owner ? who->owner : who->uid) : NULL;
    if (lease->user)
        set_tenant(state, lease);
    if (!groups || !lease->note || (has_user && !lease->user) ||
        getrandom(lease->token, sizeof(lease->token), 0) != sizeof(lease->token)) {
        lease_free(state, lease);
        return NULL;
    }
    config_copy_groups(&state->config, who, groups);
    return lease;
}

bool lease_set_command(struct lease *lease, const char *command)
{
    free(lease->command);
    lease->command = command ? strdup(command_line_cut(command, COMMAND_LINE_MAX).text) : NULL;
    return !command || lease->command;
}

bool lease_set_pods(struct lease *lease, const char *kube_namespace, const char *name, const char *claim)
{
    struct request *request = &lease->model.request;

    request->tenant.owner = POD_OWNER;
    request->owner = name_hash(kube_namespace) >> 2 | TENANT_CONTAINER;
    request->contained = true; /* a refusal ends up in the pod's events, which its namespace's users read */
    lease->pods = pod_group_new(kube_namespace, name, claim);
    return lease->pods != NULL;
}

static void stop_work(struct lease_work *work)
{
    timer_stop(&work->deadline);
    timer_stop(&work->worker_deadline);
    fd_watch_stop(&work->worker_report);
    fd_watch_stop(&work->timeslice_reports);
    scope_close(&work->timeslice_commands);
}

void lease_free(struct state *state, struct lease *lease)
{
    for (struct lease_follower *follower; (follower = LIST_FIRST(&lease->followers));) {
        LIST_REMOVE(follower, link);
        follower->lease = NULL;
    }
    if (lease->changed)
        TAILQ_REMOVE(&state->changed_leases, lease, changed_link);
    TAILQ_REMOVE(&state->leases, lease, link);
    state->lease_count--;

    stop_work(&lease->work);
    pid_watch_stop(&lease->client);
    pid_watch_stop(&lease->worker);
    pid_watch_stop(&lease->power_keeper);
    scope_close(&lease->worker_socket);
    if (lease->user) {
        lease->user->leases--;
        user_drop_if_unused(lease->user);
    }
    for (size_t i = 0; i < lease->notice_count; i++)
        free(lease->notices[i]);
    pod_group_free(lease->pods);
    free(lease->power_failure);
    free((void *)lease->who.groups);
    free(lease->note);
    free(lease->command);
    free(lease);
}

void leases_free(struct state *state)
{
    while (!TAILQ_EMPTY(&state->leases))
        lease_free(state, TAILQ_FIRST(&state->leases));
}

struct lease *lease_find(const struct state *state, uint64_t id)
{
    const struct policy_lease *model;
    struct lease *lease;

    /* The lease is usually a granted one, and those are few however long the waitlist is. */
    TAILQ_FOREACH(model, &state->policy.granted, link)
        if (model->id == id)
            return lease_of(model);
    TAILQ_FOREACH(lease, &state->leases, link)
        if (lease->model.id == id)
            return lease;
    return NULL;
}

/* Gives the credentials whose sections of the configuration limit the lease, and returns the doubts about them. */
static unsigned limited_as(const struct state *state, const struct lease *lease, struct credentials *who)
{
    const struct user *user = lease->user;
    unsigned doubts = 0;

    *who = lease->who;
    if (!user || user->uid == 0 || user->uid == CONTAINED_ROOT)
        return 0;
    who->uid = user->uid;
    if (who->chose_groups && config_limits_groups(&state->config)) {
        who->groups = user->groups;
        who->group_count = user->group_count;
        doubts = user->group_count ? 0 : DOUBT_GROUPS;
    }
    if (config_names_are_resolved(&state->config.names) || user->checked_generation == state->config_generation)
        return doubts;
    if (!user->local)
        return doubts | DOUBT_USER | DOUBT_GROUP_NAMES;
    return local_groups_include(who->groups, who->group_count) ? doubts : doubts | DOUBT_GROUP_NAMES;
}

void lease_set_limits(const struct state *state, struct lease *lease)
{
    struct request *request = &lease->model.request;
    struct credentials limited;
    unsigned doubts = limited_as(state, lease, &limited);
    struct user_limits limits = config_user_limits(&state->config, &limited, doubts);
    const struct credentials *who = lease->who.stranger ? &(struct credentials){.uid = CONTAINED_ROOT} : &lease->who;

    request->limits_unsure = doubts || config_names_have(&state->config.names, NAME_UNASKED);
    request->max_devices = lease_kind_of(lease)->limited ? limits.max_gpus : UINT32_MAX;
    request->max_duration = lease_kind_of(lease)->limited ? limits.max_duration_ms : NEVER;
    request->weight = limits.weight;
    request->allowed_gpus = 0;
    for (unsigned slot = 0; slot < GPU_SLOTS; slot++)
        if (state->gpus[slot].pci[0] && config_allows_gpu(&state->config, who, state->gpus[slot].pci))
            request->allowed_gpus |= UINT64_C(1) << slot;
}

void lease_set_wait(const struct state *state, struct lease *lease, uint64_t wait_ms)
{
    uint64_t patience = lease_kind_of(lease)->passthrough ? VM_PATIENCE_MS : HANDOVER_PATIENCE_MS;

    lease->model.request.impatient = wait_ms == 0;
    lease->model.request.give_up_at = time_after(state->policy.now, wait_ms ? wait_ms : patience);
}

void lease_changed(struct state *state, struct lease *lease)
{
    if (lease->changed || LIST_EMPTY(&lease->followers))
        return;
    lease->changed = true;
    TAILQ_INSERT_TAIL(&state->changed_leases, lease, changed_link);
}
