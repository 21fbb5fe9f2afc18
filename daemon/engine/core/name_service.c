#include "daemon/engine/core/name_service.h"

#include "daemon/engine/core/task_runner.h"
#include "daemon/loop/log.h"
#include "daemon/tasks/users/nss_lookup.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    PATIENCE_MS = 1000,
    TIMEOUT_MS = 60000,
    FRESH_MS = 60000,
    RETRY_FIRST_MS = 2000,
    RETRY_LONGEST_MS = 300000,
    AT_ONCE = 32,
    ANSWERS_KEPT = 1024,
};

struct name_service {
    unsigned under_way, answers;
    bool has_news;
    uint64_t local_stamp;
    uid_t exempt[CONFIG_LIST_MAX]; /* as the gate was told */
    struct timer retry;
    uint64_t retry_ms;
};

/* With NULL, everybody's. */
static void revisit_leases(struct state *state, const struct user *user)
{
    struct lease *lease;

    TAILQ_FOREACH(lease, &state->leases, link) {
        if (user && lease->user != user)
            continue;
        if (user && user->found)
            lease_name_tenant(lease);
        if (!state->policy.running)
            continue;
        lease_set_limits(state, lease);
        policy_limits_changed(&state->policy, &lease->model);
    }
    state->changed = true;
}

static void names_changed(struct engine *engine)
{
    const struct config *config = &engine->state->config;
    uid_t exempt[CONFIG_LIST_MAX] = {0};

    config_exempt_users(config, exempt);
    if (memcmp(exempt, engine->name_service->exempt, sizeof(exempt)) != 0 && config->enforce)
        engine->due.discovery = true;
    memcpy(engine->name_service->exempt, exempt, sizeof(exempt));
    revisit_leases(engine->state, NULL);
}

static void take_names(struct engine *engine, const struct nss_result *result)
{
    struct config_names *names = &engine->state->config.names;
    const char *path = engine->host.options.config_path;
    bool changed = false;

    for (size_t i = 0; i < names->count; i++) {
        struct config_name was = names->list[i];
        const struct config_name *now = &result->names[i];
        struct error complaint;

        if (now->state == NAME_UNASKED || was.state == NAME_LOCAL || was.state == NAME_FOUND || now->state == was.state)
            continue;
        names->list[i] = *now;
        changed = true;
        if (config_name_complaint(names, i, &complaint))
            log_message(LOG_WARNING, "%s: %s. " UNRESOLVED_NAME_EFFECT, path, complaint.text);
        else if (was.state == NAME_MISSING || was.state == NAME_UNANSWERED)
            log_message(LOG_NOTICE, "%s: \"%s\" is known now", path, config_name_text(names, i));
    }
    if (changed)
        names_changed(engine);
}

static bool take_groups(struct user *user, const struct nss_result *result)
{
    size_t count = (size_t)result->group_count;
    size_t size = count * sizeof(gid_t);

    if (count == 0 || (count == user->group_count && memcmp(user->groups, result->groups, size) == 0))
        return false;
    free(user->groups);
    user->groups = malloc(size);
    user->group_count = user->groups ? count : 0;
    if (user->groups)
        memcpy(user->groups, result->groups, size);
    return true;
}

/* `complete` says that all of the present configuration's names were asked for too. */
static void take_user(struct state *state, struct user *user, const struct nss_result *result, bool complete)
{
    if (!result->found) /* an earlier answer stays */
        return;
    if (user->is_range) {
        user->range_owner = result->uid ? result->uid : CONTAINED_ROOT;
        return;
    }

    bool changed = take_groups(user, result) || !user->found || strcmp(user->name, result->name) != 0;
    user->found = true;
    TEXT_FORMAT(user->name, "%s", result->name);
    if (complete && !user->local && !config_names_have(&state->config.names, NAME_UNANSWERED)) {
        changed |= user->checked_generation != state->config_generation;
        user->checked_generation = state->config_generation;
    }
    if (changed)
        revisit_leases(state, user);
}

static bool needs_groups(const struct state *state, const struct user *user)
{
    return user->wants_groups && config_limits_groups(&state->config);
}

static bool needs_directory(const struct state *state, const struct user *user)
{
    return user->uid != 0 && user->uid != CONTAINED_ROOT && (!user->local || needs_groups(state, user));
}

static bool is_unanswered(const struct state *state, const struct user *user)
{
    bool may_be_named = !user->local && user->checked_generation != state->config_generation &&
                        !config_names_are_resolved(&state->config.names);

    return needs_directory(state, user) &&
           (!user->found || (needs_groups(state, user) && !user->group_count) || may_be_named);
}

static bool has_unasked_names(const struct state *state)
{
    return !config_names_are_resolved(&state->config.names) ||
           config_names_have(&state->config.names, NAME_FOUND_EARLIER);
}

static void on_retry(void *context);

static void retry_later(struct engine *engine)
{
    struct name_service *name_service = engine->name_service;

    if (timer_is_set(&name_service->retry))
        return;
    timer_set_in(engine->loop, &name_service->retry, name_service->retry_ms, on_retry, engine);
    name_service->retry_ms = MIN(2 * name_service->retry_ms, RETRY_LONGEST_MS);
}

static void on_answer(void *owner, const struct task *task)
{
    struct engine *engine = task->engine;
    struct state *state = engine->state;
    struct user *user = owner;
    struct lookup *lookup = user ? &user->lookup : &state->names_lookup;
    bool current = task->tag == state->config_generation;

    engine->name_service->under_way--;
    engine->name_service->has_news = true;
    if (current)
        take_names(engine, task->result);
    if (user)
        take_user(state, user, task->result, current && !task->failure);
    if (user || current) {
        lookup->was_slow = !timer_is_set(&lookup->patience);
        lookup->under_way = lookup->awaited = false;
        lookup->ended_at = engine->loop->now;
        timer_stop(&lookup->patience);
    }
    if (has_unasked_names(state) || (user && user->leases && is_unanswered(state, user)))
        retry_later(engine);
    if (user && ++engine->name_service->answers % ANSWERS_KEPT == 0)
        timer_set_in(engine->loop, &engine->name_service->retry, 0, on_retry, engine);
}

static void on_patience_over(void *context)
{
    struct lookup *lookup = context;

    lookup->awaited = false;
    lookup->engine->name_service->has_news = true;
}

/* With no user, only for the configuration's names. */
static void ask(struct engine *engine, struct user *user, bool awaited)
{
    struct lookup *lookup = user ? &user->lookup : &engine->state->names_lookup;

    if (user && engine->name_service->under_way >= AT_ONCE) {
        retry_later(engine);
        return;
    }

    struct task *task = task_new(engine, &nss_task, on_answer, user);
    if (!task)
        return;

    struct nss_input *input = task->input;
    input->names = engine->state->config.names;
    if (user) {
        input->user = user->is_range ? NSS_BY_NAME : NSS_BY_UID;
        input->uid = user->uid;
        TEXT_FORMAT(input->name, "%s", user->name);
        input->wants_groups = user->wants_groups;
    }
    lookup->engine = engine;
    lookup->under_way = true;
    lookup->awaited = awaited;
    timer_set_in(engine->loop, &lookup->patience, PATIENCE_MS, on_patience_over, lookup);
    engine->name_service->under_way++;
    task->tag = engine->state->config_generation;
    task_start(task, TIMEOUT_MS);
}

static bool is_due(const struct engine *engine, const struct lookup *lookup, uint64_t interval)
{
    return !lookup->under_way && (!lookup->ended_at || engine->loop->now >= lookup->ended_at + interval);
}

static void find_new_local_names(struct engine *engine)
{
    uint64_t stamp = local_files_stamp();

    if (stamp != engine->name_service->local_stamp && config_names_find_locally(&engine->state->config.names))
        names_changed(engine);
    engine->name_service->local_stamp = stamp;
}

void name_service_ask_about(struct engine *engine, struct user *user)
{
    struct state *state = engine->state;
    bool resolved = config_names_are_resolved(&state->config.names);

    if (!resolved)
        find_new_local_names(engine);
    /* Only a first answer, or one that limits depend on, is worth a wait. */
    if (needs_directory(state, user) &&
        is_due(engine, &user->lookup, resolved && !is_unanswered(state, user) ? FRESH_MS : RETRY_FIRST_MS))
        ask(engine, user, !user->lookup.was_slow && (!user->lookup.ended_at || !resolved || needs_groups(state, user)));
    else if (!resolved && is_due(engine, &state->names_lookup, RETRY_FIRST_MS))
        ask(engine, NULL, false);
}

static void ask_again(struct engine *engine, bool awaited)
{
    struct state *state = engine->state;
    struct user *user;

    if (has_unasked_names(state) && !state->names_lookup.under_way)
        ask(engine, NULL, awaited);
    for (size_t i = 0; i < USER_BUCKETS; i++)
        LIST_FOREACH(user, &state->users[i], link)
            if (user->leases && !user->lookup.under_way && is_unanswered(state, user))
                ask(engine, user, awaited && !user->lookup.was_slow);
}

static void on_retry(void *context)
{
    struct engine *engine = context;

    if (engine->name_service->answers >= ANSWERS_KEPT) {
        engine->name_service->answers = 0;
        users_drop_unused(engine->state);
    }
    ask_again(engine, false);
}

void name_service_take_configuration(struct engine *engine)
{
    struct state *state = engine->state;
    struct name_service *name_service = engine->name_service;

    state->config_generation++;
    timer_stop(&state->names_lookup.patience);
    state->names_lookup = (struct lookup){0};
    timer_stop(&name_service->retry);
    name_service->retry_ms = RETRY_FIRST_MS;
    name_service->local_stamp = 0;
    name_service->has_news = true;
    memset(name_service->exempt, 0, sizeof(name_service->exempt));
    config_exempt_users(&state->config, name_service->exempt);
    ask_again(engine, true);
}

bool name_service_take_news(struct engine *engine)
{
    bool has_news = engine->name_service->has_news;

    engine->name_service->has_news = false;
    return has_news;
}

int name_service_open(struct engine *engine)
{
    engine->name_service = calloc(1, sizeof(*engine->name_service));
    return engine->name_service ? 0 : -ENOMEM;
}

void name_service_close(struct engine *engine)
{
    if (engine->name_service)
        timer_stop(&engine->name_service->retry);
    free(engine->name_service);
    timer_stop(&engine->state->names_lookup.patience);
}
