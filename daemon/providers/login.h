/* What happens at logins and logouts, which the PAM module reports. A user's first login and last logout clean the open
 * GPUs, and a login may get a lease that lasts until the last logout. */
#pragma once

#include "daemon/engine/core/engine.h"
#include "daemon/host/process/pidref.h"

struct login_request {
    struct pidref leader;
    struct credentials who;
    const char *user_name; /* or NULL */
    unsigned lease_count;  /* of GPUs; 0 for no lease */
    bool needs_terminal;   /* the session may be a file transfer, so the lease waits for the user's next terminal */
};

struct login_outcome {
    struct device_set cleaning; /* the open devices whose clean has been ordered */
    uint64_t lease_id;          /* also of a lease that was refused; 0 when there is to be none */
};

struct login_outcome login_open(struct engine *engine, const struct login_request *request);
struct login_outcome login_close(struct engine *engine, uid_t uid, pid_t leader);

/* After a restart: watches the stored logins, and lets go of login leases that have none. */
void logins_restore(struct engine *engine);

/* What to tell a user of a login's lease, which is NULL if it was refused. */
struct error login_describe_lease(const struct state *state, const struct lease *lease);

/* After each event: tells the terminals that wait to hear of their lease. */
void logins_announce(struct engine *engine);
