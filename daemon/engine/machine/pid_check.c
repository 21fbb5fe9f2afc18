/* Before Linux 6.9 only /proc tells a process from a later one with its pid, and the process can stall that read. So a
 * new daemon watches whatever has the pid, and a helper looks afterwards. */
#include "common/base/scope.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/providers/login.h"

enum {
    TIMEOUT_MS = 10000,
    GONE_MAX = 4096
};

struct check {
    size_t count;
    struct pidref gone[GONE_MAX];
};

static void for_each_vigil(const struct server *server, void (*visit)(struct vigil *, struct check *),
                           struct check *check)
{
    struct tenancy *tenancy;
    struct session *session;

    LIST_FOREACH(session, &server->sessions, link)
        visit(&session->leader, check);
    TAILQ_FOREACH(tenancy, &server->tenancies, link) {
        visit(&tenancy->worker, check);
        visit(&tenancy->power_keeper, check);
        visit(&tenancy->client, check);
    }
}

static void look(struct vigil *vigil, struct check *check)
{
    AUTO_CLOSE int pidfd = vigil->pidfd >= 0 ? pidref_open(&vigil->pidref) : -1;

    if (pidfd == -ESRCH && check->count < GONE_MAX)
        check->gone[check->count++] = vigil->pidref;
}

static void end_if_gone(struct vigil *vigil, struct check *check)
{
    for (size_t i = 0; i < check->count && vigil->pidfd >= 0; i++) {
        if (check->gone[i].pid != vigil->pidref.pid || check->gone[i].identity != vigil->pidref.identity ||
            !event_pending(&vigil->exited, EV_READ, NULL))
            continue;
        event_del(&vigil->exited);
        scope_close(&vigil->pidfd);
        event_active(&vigil->exited, EV_READ, 0);
    }
}

static int check_work(const struct server *server, void *data, struct error *error)
{
    (void)error;
    for_each_vigil(server, look, data);
    return 0;
}

static void check_done(struct server *server, void *data, const char *failure)
{
    for_each_vigil(server, end_if_gone, data);
    if (task_was_interrupted(server, failure))
        vigils_check(server);
}

void vigils_check(struct server *server)
{
    static const struct task_kind kind = {.what = "checking the leases' processes",
                                          .data_size = sizeof(struct check),
                                          .work = check_work,
                                          .done = check_done};

    if (!pidrefs_are_exact() && !(TAILQ_EMPTY(&server->tenancies) && LIST_EMPTY(&server->sessions)))
        task_start(server, &kind, NULL, 0, TIMEOUT_MS);
}
