/* Login sessions, as the PAM module reports them. */
#pragma once

#include "daemon/state/lease.h"

struct session {
    struct server *server;
    uid_t uid;
    struct vigil leader;
    unsigned record;
    LIST_ENTRY(session) link;
};

void on_session(struct peer *peer, const Wire__Request *request);
int session_restore(struct server *server, uid_t uid, struct pidref leader, unsigned record);

/* After a restart: watches the stored sessions, and lets go of login leases that have none. */
void sessions_resume(struct server *server);
void sessions_free(struct server *server);
