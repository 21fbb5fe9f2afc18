#include "daemon/state/login.h"

#include "daemon/host/process/pidref.h"

#include <stdlib.h>

struct login *login_new(struct state *state, uid_t uid, struct pidref leader)
{
    struct login *login = calloc(1, sizeof(*login));

    if (!login)
        return NULL;
    login->uid = uid;
    login->leader.pidref = leader;
    LIST_INSERT_HEAD(&state->logins, login, link);
    return login;
}

void login_free(struct login *login)
{
    LIST_REMOVE(login, link);
    pid_watch_stop(&login->leader);
    free(login->groups);
    free(login->user_name);
    free(login);
}

void logins_free(struct state *state)
{
    fd_watch_stop(&state->terminals);
    for (struct login *login = LIST_FIRST(&state->logins), *next; login; login = next) {
        next = LIST_NEXT(login, link);
        login_free(login);
    }
}

bool user_is_logged_in(const struct state *state, uid_t uid)
{
    const struct login *login;

    LIST_FOREACH(login, &state->logins, link)
        if (login->uid == uid)
            return true;
    return false;
}

bool user_login_keeps_lease(const struct state *state, uid_t uid)
{
    const struct login *login;

    LIST_FOREACH(login, &state->logins, link)
        if (login->uid == uid && login->lease_count == 0)
            return true;
    return false;
}
