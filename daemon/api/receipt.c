/* Which lease's receipt a caller means, and whether they may have it. */
#include "daemon/api/requests.h"

#include "common/base/file.h"
#include "common/base/scope.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/host/process/cgroup.h"
#include "daemon/report/describe.h"
#include "daemon/state/receipt.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

enum {
    SEARCH_TIMEOUT_MS = 10000,
    DEPTH_MAX = 64,
    LISTED_MAX = 8
};

/* What ties a caller to a lease, the closest first. The first two each begin a range, from the innermost outwards. */
enum tie {
    TIE_CGROUP,
    TIE_ANCESTOR = TIE_CGROUP + DEPTH_MAX, /* where only the books are kept, a job has no cgroup */
    TIE_SERVICE = TIE_ANCESTOR + DEPTH_MAX,
    TIE_RESERVATION,
    TIE_ACTIVE,
    TIE_OWNER,
    TIE_NONE
};

struct search {
    uint64_t tick;
    struct account *account;
    uint64_t named, inherited;  /* or 0 */
    pid_t ancestors[DEPTH_MAX]; /* from the caller itself */
    uint64_t cgroups[DEPTH_MAX];
    struct process place;
};

static enum tie tie_to(const struct peer *peer, const struct search *search, const struct tenancy *tenancy)
{
    const struct policy_lease *lease = &tenancy->lease;
    bool has_client = !lease_is_user_wide(lease) && lease->state == LEASE_ACTIVE;

    for (unsigned i = 0; i < DEPTH_MAX && search->cgroups[i]; i++)
        if (search->cgroups[i] == tenancy->cgroup_id)
            return TIE_CGROUP + i;
    for (unsigned i = 0; has_client && i < DEPTH_MAX && search->ancestors[i]; i++)
        if (search->ancestors[i] == tenancy->client.pidref.pid)
            return TIE_ANCESTOR + i;
    if (lease->request.kind == LEASE_SERVICE && strcmp(search->place.unit, lease->request.tenant.name) == 0)
        return TIE_SERVICE;
    if (!peer_owns(peer, tenancy))
        return TIE_NONE;
    return lease->state != LEASE_ACTIVE ? TIE_OWNER : lease_is_user_wide(lease) ? TIE_RESERVATION : TIE_ACTIVE;
}

static void send_receipt(struct peer *peer, const struct tenancy *tenancy)
{
    struct arena arena = ARENA(DESCRIPTION_BYTES_MAX);
    Wire__Reply reply = WIRE__REPLY__INIT;

    if (!tenancy->lease.was_active) {
        peer_refuse(peer, WIRE__ERROR__CODE__BUSY,
                    "lease %" PRIu64 " is still waiting, so it has no receipt yet: ask again once it has its GPUs",
                    tenancy->lease.id);
        return;
    }
    reply.receipt = describe_receipt(&arena, tenancy);
    if (arena.exhausted)
        peer_refuse(peer, WIRE__ERROR__CODE__BUSY, "the daemon has no memory for the receipt: try again");
    else
        peer_reply(peer, &reply, NULL);
    arena_free(&arena);
}

static void answer_for(struct peer *peer, const struct search *search, uint64_t id)
{
    const struct tenancy *tenancy = tenancy_find(peer->server, id);

    if (!tenancy)
        peer_refuse(peer, WIRE__ERROR__CODE__NOT_FOUND,
                    "there is no lease %" PRIu64 " now: `gpuvalet receipt %" PRIu64 "` also looks in the history", id,
                    id);
    else if (tie_to(peer, search, tenancy) == TIE_NONE && !peer_is_admin(peer))
        peer_refuse(peer, WIRE__ERROR__CODE__DENIED,
                    "lease %" PRIu64 " is not yours: ask its owner or an admin for the receipt", id);
    else
        send_receipt(peer, tenancy);
}

static void answer_for_closest(struct peer *peer, const struct search *search)
{
    const struct tenancy *tenancy;
    const struct tenancy *found = NULL;
    enum tie closest = TIE_NONE;
    unsigned count = 0;
    char ids[LISTED_MAX * 24] = "";

    TAILQ_FOREACH(tenancy, &peer->server->tenancies, link) {
        enum tie tie = tie_to(peer, search, tenancy);
        if (tie < closest) {
            closest = tie;
            found = tenancy;
            count = 1;
            TEXT_FORMAT(ids, "%" PRIu64, tenancy->lease.id);
        } else if (found && tie == closest && ++count <= LISTED_MAX) {
            TEXT_APPEND(ids, ", %" PRIu64, tenancy->lease.id);
        }
    }
    /* A cgroup outranks the variable, which sbatch and container engines can carry into another job. */
    if (search->inherited && closest >= TIE_ANCESTOR)
        answer_for(peer, search, search->inherited);
    else if (!found)
        peer_refuse(peer, WIRE__ERROR__CODE__NOT_FOUND,
                    "%s has no lease: type `gpuvalet receipt LEASE` with a number from `gpuvalet history`",
                    peer->account->name);
    else if (count > 1)
        peer_refuse(peer, WIRE__ERROR__CODE__INVALID,
                    "you have %u leases (%s%s): name one, as in `gpuvalet receipt %" PRIu64 "`", count, ids,
                    count > LISTED_MAX ? ", ..." : "", found->lease.id);
    else
        send_receipt(peer, found);
}

static pid_t parent_of(pid_t pid)
{
    char text[PATH_MAX];
    /* The name above it is escaped. */
    const char *line = file_read(text, sizeof(text), "/proc/%d/status", pid) < 0 ? NULL : strstr(text, "\nPPid:");

    return line ? (pid_t)strtol(line + strlen("\nPPid:"), NULL, 10) : 0;
}

static int search_work(const struct server *server, void *data, struct error *error)
{
    struct search *search = data;
    char path[PATH_MAX];

    (void)error;
    for (size_t i = 1; i < DEPTH_MAX && search->ancestors[i - 1]; i++)
        search->ancestors[i] = parent_of(search->ancestors[i - 1]);
    if (process_cgroup_path(search->ancestors[0], path, sizeof(path)) < 0)
        return 0;
    process_parse_cgroup(path, &search->place);
    for (size_t i = 0; server_has_gate(server) && i < DEPTH_MAX && strchr(path, '/'); i++) {
        search->cgroups[i] = cgroup_id_at(server->cgroup_root, path);
        *strrchr(path, '/') = '\0';
    }
    return 0;
}

static void search_done(struct server *server, void *data, const char *failure)
{
    const struct search *search = data;
    struct peer *peer = peer_awaiting(server, search->tick);

    account_refund_helper(search->account);
    if (!peer)
        return;
    if (failure)
        peer_refuse(peer, WIRE__ERROR__CODE__UNAVAILABLE, "%s; the lease's owner can name it instead", failure);
    else if (process_wait(peer->pidfd, 0)) /* its pid may have been another's by then */
        peer_refuse(peer, WIRE__ERROR__CODE__DENIED,
                    "the process that opened this connection has exited: connect again");
    else if (search->named)
        answer_for(peer, search, search->named);
    else
        answer_for_closest(peer, search);
}

void on_receipt(struct peer *peer, const Wire__Request *request)
{
    static const struct task_kind kind = {"the search for your lease", sizeof(struct search), search_work, search_done,
                                          NULL};
    struct search search = {.tick = peer->tick,
                            .named = request->receipt->lease,
                            .inherited = request->receipt->inherited,
                            .ancestors = {peer->pid}};

    if (!search.named && peer->tenancy)
        search.named = peer->tenancy->lease.id;
    const struct tenancy *tenancy = search.named ? tenancy_find(peer->server, search.named) : NULL;
    if (search.named && (!tenancy || peer_owns(peer, tenancy) || peer_is_admin(peer)))
        answer_for(peer, &search, search.named);
    else if ((search.account = request_charge_helper(peer)))
        task_start(peer->server, &kind, &search, sizeof(search), SEARCH_TIMEOUT_MS);
}
