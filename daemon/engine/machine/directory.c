#include "daemon/engine/machine/directory.h"

#include "common/base/scope.h"
#include "daemon/api/status.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/engine/machine/discovery.h"
#include "daemon/loop/log.h"

#include <grp.h>
#include <pwd.h>
#include <string.h>

enum {
    PATIENCE_MS = 1000,
    CLOCK_SLACK_MS = 20,
    TIMEOUT_MS = 60000,
    FRESH_MS = 60000,
    RETRY_FIRST_MS = 2000,
    RETRY_LONGEST_MS = 300000,
    AT_ONCE = 32,
    ANSWERS_KEPT = 1024,
    GROUPS_MAX = 4096
};

struct lookup {
    struct question {
        struct account *account; /* NULL for the configuration's names alone */
        uint64_t generation;
    } question;
    bool found;
    uid_t uid;
    char name[USER_NAME_SIZE];
    int group_count; /* 0 when unknown */
    gid_t groups[GROUPS_MAX];
    struct config_name names[CONFIG_NAMES_MAX]; /* NAME_UNASKED where there is no news */
};

static void find_user(const struct account *account, struct lookup *lookup)
{
    const struct passwd *user = account->is_range ? getpwnam(account->name) : getpwuid(account->uid);
    int count = GROUPS_MAX;

    if (!user)
        return;
    lookup->uid = user->pw_uid;
    TEXT_FORMAT(lookup->name, "%s", user->pw_name);
    lookup->found = true;
    if (account->wants_groups && getgrouplist(lookup->name, user->pw_gid, lookup->groups, &count) > 0)
        lookup->group_count = count;
}

/* The user comes first: a name that is missing just after the directory has answered for them is none of theirs. Names
 * that have had their turn come last, so that a slow directory gets through all of them in the end. */
static int lookup_work(const struct server *server, void *data, struct error *error)
{
    static const enum name_state order[] = {NAME_UNASKED, NAME_FOUND_EARLIER, NAME_UNANSWERED, NAME_MISSING};
    const struct config_names *names = &server->config.names;
    struct lookup *lookup = data;

    (void)error;
    if (lookup->question.account)
        find_user(lookup->question.account, lookup);
    for (size_t k = 0; k < COUNT_OF(order) && (lookup->found || !lookup->question.account); k++)
        for (size_t i = 0; i < names->count; i++)
            if (names->list[i].state == order[k])
                lookup->names[i] = config_name_look_up(names, i);
    return 0;
}

/* With NULL, everybody's. */
static void revisit_leases(struct server *server, const struct account *account)
{
    struct tenancy *tenancy;

    TAILQ_FOREACH(tenancy, &server->tenancies, link) {
        if (account && tenancy->account != account)
            continue;
        if (account && account->found)
            tenancy_name(tenancy);
        if (!server->policy.running)
            continue;
        tenancy_set_limits(tenancy);
        policy_limits_changed(&server->policy, &tenancy->lease);
    }
    status_changed(server);
}

static void names_changed(struct server *server)
{
    const struct config *config = &server->config;
    uid_t exempt[CONFIG_LIST_MAX] = {0};

    config_exempt_users(config, exempt);
    if (memcmp(exempt, server->lookups.exempt, sizeof(exempt)) != 0 && config->enforce)
        refresh_exemptions(server);
    memcpy(server->lookups.exempt, exempt, sizeof(exempt));
    revisit_leases(server, NULL);
}

static void take_names(struct server *server, const struct lookup *lookup)
{
    struct config_names *names = &server->config.names;
    bool changed = false;

    for (size_t i = 0; i < names->count; i++) {
        struct config_name was = names->list[i];
        const struct config_name *now = &lookup->names[i];
        struct error complaint;
        if (now->state == NAME_UNASKED || was.state == NAME_LOCAL || was.state == NAME_FOUND || now->state == was.state)
            continue;
        names->list[i] = *now;
        changed = true;
        if (config_name_complaint(names, i, &complaint))
            log_message(LOG_WARNING, "%s: %s. " UNRESOLVED_NAME_EFFECT, server->options.config_path, complaint.text);
        else if (was.state == NAME_MISSING || was.state == NAME_UNANSWERED)
            log_message(LOG_NOTICE, "%s: \"%s\" is known now", server->options.config_path, config_name_text(names, i));
    }
    if (changed)
        names_changed(server);
}

static bool take_groups(struct account *account, const struct lookup *lookup)
{
    size_t count = (size_t)lookup->group_count;
    size_t size = count * sizeof(gid_t);

    if (count == 0 || (count == account->group_count && memcmp(account->groups, lookup->groups, size) == 0))
        return false;
    free(account->groups);
    account->groups = malloc(size);
    account->group_count = account->groups ? count : 0;
    if (account->groups)
        memcpy(account->groups, lookup->groups, size);
    return true;
}

/* An earlier answer stays when there is no new one. */
static void take_user(struct account *account, const struct lookup *lookup, bool complete)
{
    struct server *server = account->server;
    uint64_t generation = lookup->question.generation;

    if (!lookup->found)
        return;
    if (account->is_range) {
        account->range_owner = lookup->uid ? lookup->uid : CONTAINED_ROOT;
        return;
    }
    bool changed = take_groups(account, lookup) || !account->found || strcmp(account->name, lookup->name) != 0;
    account->found = true;
    TEXT_FORMAT(account->name, "%s", lookup->name);
    if (complete && !account->local && !config_names_have(&server->config.names, NAME_UNANSWERED)) {
        changed |= account->checked_generation != generation;
        account->checked_generation = generation;
    }
    if (changed)
        revisit_leases(server, account);
}

static bool needs_groups(const struct account *account)
{
    return account->wants_groups && config_limits_groups(&account->server->config);
}

static bool needs_directory(const struct account *account)
{
    return account->uid != 0 && account->uid != CONTAINED_ROOT && (!account->local || needs_groups(account));
}

static bool is_unanswered(const struct account *account)
{
    const struct server *server = account->server;

    return needs_directory(account) && (!account->found || (needs_groups(account) && !account->group_count) ||
                                        (!account->local && account->checked_generation != server->lookups.generation &&
                                         !config_names_are_resolved(&server->config.names)));
}

static bool has_unasked_names(const struct server *server)
{
    return !config_names_are_resolved(&server->config.names) ||
           config_names_have(&server->config.names, NAME_FOUND_EARLIER);
}

static void retry_later(struct server *server)
{
    struct lookups *lookups = &server->lookups;

    if (evtimer_pending(&lookups->retry, NULL))
        return;
    timer_set(server, &lookups->retry, server->policy.now + lookups->retry_ms);
    lookups->retry_ms = lookups->retry_ms * 2 < RETRY_LONGEST_MS ? lookups->retry_ms * 2 : RETRY_LONGEST_MS;
}

static void lookup_done(struct server *server, void *data, const char *failure)
{
    const struct lookup *lookup = data;
    struct account *account = lookup->question.account;
    struct lookups *lookups = &server->lookups;
    struct asking *asking = account ? &account->lookup : &lookups->names;
    bool current = lookup->question.generation == lookups->generation;

    lookups->under_way--;
    if (current)
        take_names(server, lookup);
    if (account)
        take_user(account, lookup, current && !failure);
    if (account || current)
        *asking = (struct asking){.ended_at = server->policy.now,
                                  .was_slow = server->policy.now > asking->began_at + PATIENCE_MS};
    if (has_unasked_names(server) || (account && account->leases && is_unanswered(account)))
        retry_later(server);
    peers_resume(server);
    if (account && ++lookups->answers % ANSWERS_KEPT == 0)
        timer_set(server, &lookups->retry, 0);
}

static void on_patience(evutil_socket_t fd, short what, void *server)
{
    (void)fd;
    (void)what;
    server_wake(server);
    peers_resume(server);
    server_settle(server);
}

static void ask(struct server *server, struct account *account, bool awaited)
{
    static const struct task_kind kind = {.what = "asking the directory service",
                                          .data_size = sizeof(struct lookup),
                                          .work = lookup_work,
                                          .done = lookup_done};
    static const struct timeval patience = {PATIENCE_MS / 1000, CLOCK_SLACK_MS * 1000L};
    struct asking *asking = account ? &account->lookup : &server->lookups.names;
    struct question question = {account, server->lookups.generation};

    if (account && server->lookups.under_way >= AT_ONCE) {
        retry_later(server);
        return;
    }
    asking->under_way = true;
    asking->began_at = server->policy.now;
    asking->awaited = awaited && event_base_once(server->events, -1, EV_TIMEOUT, on_patience, server, &patience) == 0;
    server->lookups.under_way++;
    task_start(server, &kind, &question, sizeof(question), TIMEOUT_MS);
}

static bool is_due(const struct server *server, const struct asking *asking, uint64_t interval)
{
    return !asking->under_way && (!asking->ended_at || server->policy.now >= asking->ended_at + interval);
}

static void find_new_local_names(struct server *server)
{
    uint64_t stamp = local_files_stamp();

    if (stamp != server->lookups.local_stamp && config_names_find_locally(&server->config.names))
        names_changed(server);
    server->lookups.local_stamp = stamp;
}

void lookup_account(struct account *account)
{
    struct server *server = account->server;
    bool resolved = config_names_are_resolved(&server->config.names);

    if (resolved && !needs_directory(account))
        return;
    if (!resolved)
        find_new_local_names(server);
    /* Only a first answer, or one that limits depend on, is worth a wait. */
    if (needs_directory(account) &&
        is_due(server, &account->lookup, resolved && !is_unanswered(account) ? FRESH_MS : RETRY_FIRST_MS))
        ask(server, account,
            !account->lookup.was_slow && (!account->lookup.ended_at || !resolved || needs_groups(account)));
    else if (!resolved && is_due(server, &server->lookups.names, RETRY_FIRST_MS))
        ask(server, NULL, false);
}

static void ask_again(struct server *server, bool awaited)
{
    if (has_unasked_names(server) && !server->lookups.names.under_way)
        ask(server, NULL, awaited);
    for (size_t i = 0; i < ACCOUNT_BUCKETS; i++) {
        struct account *account;
        LIST_FOREACH(account, &server->accounts[i], link)
            if (account->leases && !account->lookup.under_way && is_unanswered(account))
                ask(server, account, awaited && !account->lookup.was_slow);
    }
}

static void on_retry(evutil_socket_t fd, short what, void *argument)
{
    struct server *server = argument;

    (void)fd;
    (void)what;
    server_wake(server);
    if (server->lookups.answers >= ANSWERS_KEPT) {
        server->lookups.answers = 0;
        accounts_drop_unused(server);
    }
    ask_again(server, false);
    server_settle(server);
}

void lookups_begin(struct server *server)
{
    struct lookups *lookups = &server->lookups;

    if (lookups->generation++ == 0)
        evtimer_assign(&lookups->retry, server->events, on_retry, server);
    event_del(&lookups->retry);
    lookups->retry_ms = RETRY_FIRST_MS;
    lookups->names = (struct asking){0};
    lookups->local_stamp = 0;
    memset(lookups->exempt, 0, sizeof(lookups->exempt));
    config_exempt_users(&server->config, lookups->exempt);
    ask_again(server, true);
}

static bool is_awaited(const struct server *server, const struct asking *asking)
{
    return asking->awaited && server->policy.now < asking->began_at + PATIENCE_MS;
}

bool lookup_is_awaited(const struct server *server, const struct account *account)
{
    if (account && (account->uid == 0 || is_awaited(server, &account->lookup)))
        return account->uid != 0;
    return is_awaited(server, &server->lookups.names);
}

unsigned lookup_limited_as(const struct tenancy *tenancy, struct credentials *who)
{
    const struct server *server = tenancy->server;
    const struct account *account = tenancy->account;
    unsigned doubts = 0;

    *who = tenancy->who;
    if (!account || account->uid == 0 || account->uid == CONTAINED_ROOT)
        return 0;
    who->uid = account->uid;
    if (who->chose_groups && config_limits_groups(&server->config)) {
        who->groups = account->groups;
        who->group_count = account->group_count;
        doubts = account->group_count ? 0 : DOUBT_GROUPS;
    }
    if (config_names_are_resolved(&server->config.names) || account->checked_generation == server->lookups.generation)
        return doubts;
    if (!account->local)
        return doubts | DOUBT_USER | DOUBT_GROUP_NAMES;
    return local_groups_include(who->groups, who->group_count) ? doubts : doubts | DOUBT_GROUP_NAMES;
}
