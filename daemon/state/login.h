/* A login session, as the PAM module has reported it. It lasts as long as its leader, the process that called PAM. */
#pragma once

#include "daemon/host/process/pidref.h"
#include "daemon/loop/pid_watch.h"
#include "daemon/state/state.h"

struct engine;

struct login {
    uid_t uid;
    struct pid_watch leader;
    unsigned record; /* its number in the state file */
    struct engine *engine;

    /* These last only as long as the daemon. */
    unsigned lease_count; /* of GPUs, to lease once the user opens a terminal; until then the login keeps no lease */
    gid_t *groups;
    size_t group_count;
    char *user_name;
    char terminal[16]; /* its name in /dev/pts, until it has been told of the lease */
    uint64_t lease_id;

    LIST_ENTRY(login) link;
};

/* NULL when out of memory. */
struct login *login_new(struct state *state, uid_t uid, struct pidref leader);
void login_free(struct login *login);
void logins_free(struct state *state);

bool user_is_logged_in(const struct state *state, uid_t uid);
bool user_login_keeps_lease(const struct state *state, uid_t uid);
