/* Requests about leases that the caller already has. */
#include "daemon/api/requests.h"

#include "daemon/engine/core/task_runner.h"
#include "daemon/report/describe.h"

#include <inttypes.h>

enum {
    CHECK_TIMEOUT_MS = 30000
};

struct selection {
    size_t count;
    uint64_t ids[DEVICE_SLOTS];
};

static bool select_by_id(struct peer *peer, uint64_t id, struct selection *selection)
{
    const struct tenancy *tenancy =
        peer->tenancy && peer->tenancy->lease.id == id ? peer->tenancy : tenancy_find(peer->server, id);

    if (!tenancy)
        peer_refuse(peer, WIRE__ERROR__CODE__NOT_FOUND, "there is no lease %" PRIu64 ": `gpuvalet status` lists them",
                    id);
    else if (!peer_owns(peer, tenancy) && !peer_is_admin(peer))
        peer_refuse(peer, WIRE__ERROR__CODE__DENIED, "lease %" PRIu64 " is %s's: only they or an admin may change it",
                    id, peer->who.contained ? ANOTHER_TENANT : tenancy->lease.request.tenant.name);
    else
        selection->ids[selection->count++] = id;
    return selection->count > 0;
}

/* The newest, as an older one with that key is already ending. */
static bool select_by_key(struct peer *peer, const char *key, struct selection *selection)
{
    const struct tenancy *tenancy;

    selection->count = 0;
    TAILQ_FOREACH(tenancy, &peer->server->tenancies, link)
        if (!peer->who.stranger && tenancy_is_for(tenancy, peer->who.uid, key) &&
            (!selection->count || tenancy->lease.id > selection->ids[0])) {
            selection->ids[0] = tenancy->lease.id;
            selection->count = 1;
        }
    if (selection->count == 0)
        peer_refuse(peer, WIRE__ERROR__CODE__NOT_FOUND, "that job or container has no lease");
    return selection->count > 0;
}

/* Replies with the error when it gives false. */
static bool select_leases(struct peer *peer, const uint64_t *id, char *const *names, size_t name_count,
                          struct selection *selection)
{
    const struct policy_lease *lease;
    struct device_set named;

    selection->count = 0;
    if (id || peer->tenancy)
        return select_by_id(peer, id ? *id : peer->tenancy->lease.id, selection);
    if (!request_names_devices(peer, names, name_count, &named))
        return false;
    TAILQ_FOREACH(lease, &peer->server->policy.granted, link)
        if (!peer->has_had_lease && lease->state == LEASE_ACTIVE && lease_is_user_wide(lease) &&
            peer_owns(peer, tenancy_of(lease)) && (!name_count || device_set_overlaps(&named, &lease->devices)))
            selection->ids[selection->count++] = lease->id;
    if (selection->count == 0)
        peer_refuse(peer, WIRE__ERROR__CODE__NOT_FOUND, "%s has no reservation%s: `gpuvalet reserve` makes one",
                    peer->account->name, name_count ? " there" : "");
    return selection->count > 0;
}

static void hold_list(struct peer *peer, const struct selection *selection)
{
    struct arena arena = ARENA(DESCRIPTION_BYTES_MAX);
    Wire__Lease *leases[DEVICE_SLOTS];
    Wire__Reply reply = WIRE__REPLY__INIT;

    reply.leases = leases;
    for (size_t i = 0; i < selection->count; i++) {
        const struct tenancy *tenancy = tenancy_find(peer->server, selection->ids[i]);
        if (tenancy)
            leases[reply.n_leases++] = describe_lease(&arena, tenancy);
    }
    if (arena.exhausted)
        reply.n_leases = 0;
    peer_hold_reply(peer, &reply);
    arena_free(&arena);
}

static void release_now(struct peer *peer, const struct selection *selection, const char *reason)
{
    peer->lease_id = selection->ids[0];
    peer->devices = (struct device_set){0};
    for (size_t i = 0; i < selection->count; i++) {
        struct tenancy *tenancy = tenancy_find(peer->server, selection->ids[i]);
        if (!tenancy)
            continue;
        peer_await_inner_leases(peer, &tenancy->lease);
        policy_end(&peer->server->policy, &tenancy->lease, END_RELEASED, reason);
    }
    hold_list(peer, selection);
    peer_defer(peer, reply_once_leases_are_gone);
}

struct release_check {
    uint64_t tick;
    struct account *account;
    struct selection selection;
    struct error users;
    char reason[REASON_SIZE];
};

static void name_inner_jobs(const struct tenancy *outer, struct error *users)
{
    const struct policy_lease *inner;

    TAILQ_FOREACH(inner, &outer->server->policy.granted, link)
        if (inner->outer_id && inner->state < LEASE_ENDING &&
            device_set_overlaps(&inner->devices, &outer->lease.devices))
            TEXT_APPEND(users->text, "%slease %" PRIu64 " (pid %d) runs inside it", users->text[0] ? "; " : "",
                        inner->id, tenancy_of(inner)->client.pidref.pid);
}

static int check_work(const struct server *server, void *data, struct error *error)
{
    struct release_check *check = data;
    struct proc_scan proc_scan = {0};

    (void)error;
    for (size_t i = 0; i < check->selection.count; i++) {
        const struct tenancy *tenancy = tenancy_find(server, check->selection.ids[i]);
        if (!lease_is_user_wide(&tenancy->lease) || tenancy->lease.state != LEASE_ACTIVE)
            continue;
        tenancy_find_users(tenancy, &proc_scan, &check->users);
        name_inner_jobs(tenancy, &check->users);
    }
    proc_scan_free(&proc_scan);
    return 0;
}

static void check_done(struct server *server, void *data, const char *failure)
{
    const struct release_check *check = data;
    struct peer *peer = peer_awaiting(server, check->tick);

    account_refund_helper(check->account);
    if (peer && failure)
        peer_refuse(peer, WIRE__ERROR__CODE__UNAVAILABLE, "%s; --force releases without looking", failure);
    else if (peer && check->users.text[0])
        peer_refuse(peer, WIRE__ERROR__CODE__BUSY, "still in use: %s. Let them finish, or add --force to end them",
                    check->users.text);
    else if (peer)
        release_now(peer, &check->selection, check->reason);
}

/* A canary can quarantine the GPU, so only an admin overrides Verify=off. */
static void order_canaries(const struct peer *peer, const struct policy_lease *lease)
{
    FOR_EACH_DEVICE(slot, &lease->devices) {
        struct station *station = peer->server->stations[slot];
        station->canary_ordered |=
            !lease->outer_id && (station->device->facts.verify != VERIFY_OFF || peer_is_admin(peer));
    }
}

void on_release(struct peer *peer, const Wire__Request *request)
{
    static const struct task_kind kind = {"the search for users", sizeof(struct release_check), check_work, check_done,
                                          NULL};
    const Wire__Release *release = request->release;
    struct release_check check = {.tick = peer->tick};

    if (!request_text_fits(peer, "reason", release->reason))
        return;
    TEXT_FORMAT(check.reason, "it was released%s%s", release->reason ? ": " : "",
                release->reason ? release->reason : "");
    if (release->key ? !select_by_key(peer, release->key, &check.selection)
                     : !select_leases(peer, release->has_lease ? &release->lease : NULL, release->gpus, release->n_gpus,
                                      &check.selection))
        return;
    const struct policy_lease *first = &tenancy_find(peer->server, check.selection.ids[0])->lease;
    if (release->canary)
        order_canaries(peer, first);
    if (release->force || !lease_is_user_wide(first) || first->state != LEASE_ACTIVE)
        release_now(peer, &check.selection, check.reason);
    else if ((check.account = request_charge_helper(peer)))
        task_start(peer->server, &kind, &check, sizeof(check), CHECK_TIMEOUT_MS);
}

void on_extend(struct peer *peer, const Wire__Request *request)
{
    const Wire__Extend *extend = request->extend;
    struct policy *policy = &peer->server->policy;
    struct selection selection;
    struct refusal refusal;

    if (!select_leases(peer, extend->has_lease ? &extend->lease : NULL, extend->gpus, extend->n_gpus, &selection))
        return;
    for (size_t i = 0; i < selection.count; i++) {
        if (!policy_may_extend(&tenancy_find(peer->server, selection.ids[i])->lease, extend->by_ms, &refusal)) {
            peer_pass_refusal(peer, &refusal);
            return;
        }
    }
    for (size_t i = 0; i < selection.count; i++)
        policy_extend(policy, &tenancy_find(peer->server, selection.ids[i])->lease, extend->by_ms);
    hold_list(peer, &selection);
    peer_defer(peer, peer_send_held_reply); /* once it is stored */
}

void on_environment(struct peer *peer, const Wire__Request *request)
{
    struct device_set reserved =
        tenant_reserved_devices(&peer->server->policy, peer->who.stranger ? NO_TENANT : peer->who.uid);
    struct arena arena = ARENA(DESCRIPTION_BYTES_MAX);
    Wire__Reply reply = WIRE__REPLY__INIT;

    (void)request;
    reply.visible_devices = describe_mask(&arena, peer->server, &reserved, &reserved, true);
    if (device_set_empty(&reserved))
        peer_refuse(peer, WIRE__ERROR__CODE__NOT_FOUND, "%s has no reservation: `gpuvalet reserve` makes one",
                    peer->account->name);
    else
        peer_reply(peer, &reply, NULL);
    arena_free(&arena);
}
