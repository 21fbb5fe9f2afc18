#include "daemon/state/user.h"

#include "common/base/scope.h"

struct account *account_get(struct server *server, uid_t uid)
{
    struct account *account;

    LIST_FOREACH(account, &server->accounts[uid % ACCOUNT_BUCKETS], link)
        if (account->uid == uid)
            return account;
    account = calloc(1, sizeof(*account));
    if (!account)
        return NULL;
    account->server = server;
    account->uid = uid;
    TAILQ_INIT(&account->asking);
    if (uid == CONTAINED_ROOT)
        TEXT_FORMAT(account->name, "root in a container");
    else if (!(account->local = local_user_name(uid, account->name)))
        TEXT_FORMAT(account->name, "uid %u", uid);
    LIST_INSERT_HEAD(&server->accounts[uid % ACCOUNT_BUCKETS], account, link);
    return account;
}

void account_suggest_name(struct account *account, const char *name)
{
    if (name && name[0] && !account->local && !account->found && !account->is_range)
        TEXT_FORMAT(account->name, "%s", name);
}

static bool is_used(const struct account *account)
{
    return account->connections || account->leases || account->helpers || account->lookup.under_way;
}

static void account_free(struct account *account)
{
    LIST_REMOVE(account, link);
    free(account->groups);
    free(account);
}

void account_drop_if_unused(struct account *account)
{
    if (!is_used(account) && !account->lookup.ended_at && !account->is_range)
        account_free(account);
}

static void drop_accounts(struct server *server, bool all)
{
    for (size_t i = 0; i < ACCOUNT_BUCKETS; i++) {
        for (struct account *account = LIST_FIRST(&server->accounts[i]), *next; account; account = next) {
            next = LIST_NEXT(account, link);
            if (all || !is_used(account))
                account_free(account);
        }
    }
}

void accounts_drop_unused(struct server *server)
{
    drop_accounts(server, false);
}

void accounts_free(struct server *server)
{
    drop_accounts(server, true);
}
