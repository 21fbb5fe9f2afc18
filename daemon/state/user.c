#include "daemon/state/user.h"

#include <stdlib.h>

struct user *user_get(struct state *state, uid_t uid)
{
    struct user *user;

    LIST_FOREACH(user, &state->users[uid % USER_BUCKETS], link)
        if (user->uid == uid)
            return user;
    user = calloc(1, sizeof(*user));
    if (!user)
        return NULL;
    user->uid = uid;
    if (uid == CONTAINED_ROOT)
        TEXT_FORMAT(user->name, "root in a container");
    else if (!(user->local = local_user_name(uid, user->name)))
        TEXT_FORMAT(user->name, "uid %u", uid);
    LIST_INSERT_HEAD(&state->users[uid % USER_BUCKETS], user, link);
    return user;
}

void user_suggest_name(struct user *user, const char *name)
{
    if (name && name[0] && !user->local && !user->found && !user->is_range)
        TEXT_FORMAT(user->name, "%s", name);
}

static bool is_used(const struct user *user)
{
    return user->clients || user->leases || user->tasks || user->lookup.under_way;
}

static void user_free(struct user *user)
{
    LIST_REMOVE(user, link);
    timer_stop(&user->lookup.patience);
    free(user->groups);
    free(user);
}

void user_drop_if_unused(struct user *user)
{
    if (!is_used(user) && !user->lookup.ended_at && !user->is_range)
        user_free(user);
}

static void drop_users(struct state *state, bool all)
{
    for (size_t i = 0; i < USER_BUCKETS; i++) {
        for (struct user *user = LIST_FIRST(&state->users[i]), *next; user; user = next) {
            next = LIST_NEXT(user, link);
            if (all || !is_used(user))
                user_free(user);
        }
    }
}

void users_drop_unused(struct state *state)
{
    drop_users(state, false);
}

void users_free(struct state *state)
{
    drop_users(state, true);
}

bool user_awaits_lookup(const struct state *state, const struct user *user)
{
    return user->uid != 0 && (user->lookup.awaited || state->names_lookup.awaited);
}
