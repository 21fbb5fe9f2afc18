/* Requests that begin a lease, take it up again, or change its power lock. */
#include "daemon/api/requests.h"

#include "common/base/quantity.h"
#include "daemon/report/audit.h"
#include "daemon/report/describe.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* How long a request that will not wait for a tenant still waits for a hand-over. */
enum {
    HANDOVER_PATIENCE_MS = 15000
};

void request_set_wait(struct request *request, uint64_t now, uint64_t wait_ms)
{
    request->impatient = wait_ms == 0;
    request->give_up_at = time_after(now, wait_ms ? wait_ms : HANDOVER_PATIENCE_MS);
}

static bool kind_from_wire(Wire__LeaseKind wire, enum lease_kind *kind)
{
    static const enum lease_kind kinds[] = {
        [WIRE__LEASE_KIND__KIND_JOB] = LEASE_JOB,           [WIRE__LEASE_KIND__KIND_PROCESS] = LEASE_PROCESS,
        [WIRE__LEASE_KIND__KIND_BROKERED] = LEASE_BROKERED, [WIRE__LEASE_KIND__KIND_RESERVATION] = LEASE_RESERVATION,
        [WIRE__LEASE_KIND__KIND_BATCH] = LEASE_BATCH,       [WIRE__LEASE_KIND__KIND_CONTAINER] = LEASE_CONTAINER,
    };

    if (wire < WIRE__LEASE_KIND__KIND_JOB || wire > WIRE__LEASE_KIND__KIND_CONTAINER ||
        wire == WIRE__LEASE_KIND__KIND_LOGIN || wire == WIRE__LEASE_KIND__KIND_SERVICE)
        return false;
    *kind = kinds[wire];
    return true;
}

static const char *acquire_mistake(const Wire__Acquire *acquire)
{
    if (acquire->has_count && acquire->n_gpus)
        return "ask for a number of GPUs or name them, not both";
    if (acquire->has_token && acquire->token.len != TOKEN_SIZE)
        return "a token has 16 bytes";
    if (acquire->has_count && acquire->count == 0)
        return "a lease needs at least one GPU";
    if (acquire->has_duration_ms && acquire->duration_ms == 0)
        return "a lease cannot last for no time: give a duration such as 2h";
    if ((unsigned)acquire->power > WIRE__POWER_LEVEL__POWER_PEAK)
        return "unknown power level: there are standard, min_sclk, min_mclk and peak";
    return behalf_mistake(acquire);
}

/* Only a process's innermost job counts at the gate, so a second lease would shut it out of its first. */
static const struct tenancy *native_lease_of(const struct peer *peer)
{
    const struct tenancy *tenancy;

    TAILQ_FOREACH(tenancy, &peer->server->tenancies, link)
        if (tenancy->client.pidref.pid == peer->pid && tenancy->lease.request.kind <= LEASE_PROCESS &&
            tenancy->lease.state < LEASE_ENDING && !vigil_is_over(&tenancy->client))
            return tenancy;
    return NULL;
}

static bool may_have_another(struct peer *peer, enum lease_kind kind)
{
    const struct tenancy *other = server_has_gate(peer->server) && kind <= LEASE_PROCESS ? native_lease_of(peer) : NULL;

    if (other)
        peer_refuse(peer, WIRE__ERROR__CODE__INVALID,
                    "this process already has native lease %" PRIu64 ": ask for all of its GPUs in one",
                    other->lease.id);
    return !other;
}

/* For a request that never reaches the policy. It is journalled and counted like the policy's refusals. */
static void turn_down(struct peer *peer, struct tenancy *tenancy, const struct refusal *refusal)
{
    tenancy->lease.id = peer->server->next_lease_id++;
    audit_refusal(tenancy, refusal);
    peer_pass_refusal(peer, refusal);
}

static bool may_acquire(struct peer *peer, struct tenancy *tenancy)
{
    unsigned others = tenancy->account->leases - 1;
    struct refusal refusal = {REFUSED_DENIED, ""};

    if (others >= peer->server->config.requests_per_user && tenancy->lease.request.kind != LEASE_BATCH) {
        refusal.kind = REFUSED_BUSY;
        TEXT_FORMAT(refusal.text, "%s already has %u leases and requests (MaxRequests=): let some end",
                    peer->account->name, others);
    } else if (peer->who.stranger && tenancy->lease.request.kind == LEASE_RESERVATION) {
        TEXT_FORMAT(refusal.text,
                    "%s in a container cannot reserve, as that would cover every container: use `gpuvalet run`",
                    peer->who.uid == CONTAINED_ROOT ? "root" : "a user");
    } else {
        return true;
    }
    turn_down(peer, tenancy, &refusal);
    return false;
}

static bool set_duration(struct peer *peer, const Wire__Acquire *acquire, struct tenancy *tenancy)
{
    struct request *request = &tenancy->lease.request;
    struct refusal refusal = {REFUSED_DENIED, ""};
    uint64_t usual = request->kind == LEASE_RESERVATION ? peer->server->config.reserve_ms : NEVER;

    request->duration = usual < request->max_duration ? usual : request->max_duration;
    if (!acquire->has_duration_ms)
        return true;
    request->duration = acquire->duration_ms;
    if (request->duration <= request->max_duration)
        return true;
    TEXT_FORMAT(refusal.text, "%s may lease for %s at most (MaxDuration=), and asked for %s", request->tenant.name,
                duration_format(request->max_duration).text, duration_format(request->duration).text);
    turn_down(peer, tenancy, &refusal);
    return false;
}

static bool would_wait_for_its_own_job(struct peer *peer, const struct request *request)
{
    const struct server *server = peer->server;
    struct process caller = {0};
    char path[PATH_MAX];

    if (server_has_gate(server) && thread_cgroup_path(peer->pid, path, sizeof(path)) == 0)
        process_parse_cgroup(path, &caller);
    const struct tenancy *job = caller.job ? tenancy_find(server, caller.job) : NULL;
    if (!job || job->lease.outer_id || job->lease.state != LEASE_ACTIVE ||
        !request_depends_on(&server->policy, request, &job->lease.devices))
        return false;
    peer_refuse(peer, WIRE__ERROR__CODE__BUSY,
                "this runs inside lease %" PRIu64
                " and would wait for that lease's own GPU: use it directly, or `gpuvalet reserve` first",
                job->lease.id);
    return true;
}

static bool fill_request(struct peer *peer, const Wire__Acquire *acquire, struct tenancy *tenancy)
{
    struct server *server = peer->server;
    struct request *request = &tenancy->lease.request;

    if (acquire->has_token)
        memcpy(tenancy->token, acquire->token.data, TOKEN_SIZE);
    tenancy_set_limits(tenancy);
    request->count = acquire->has_count ? acquire->count : 1;
    request->min_vram_bytes = acquire->min_vram_bytes;
    request->shared_memory = acquire->shared_memory;
    request->shared |= acquire->shared;
    request->power_level = (int)acquire->power;
    if (acquire->has_wait_ms)
        request_set_wait(request, server->policy.now, acquire->wait_ms);
    if (!request_names_devices(peer, acquire->gpus, acquire->n_gpus, &request->named) ||
        !set_duration(peer, acquire, tenancy) || would_wait_for_its_own_job(peer, request))
        return false;
    if (tenancy->client.pidref.pid || tenancy_watch_peer(tenancy, peer))
        return true;
    peer_refuse(peer, WIRE__ERROR__CODE__DENIED, "the process that opened this connection has exited: connect again");
    return false;
}

static bool is_first_lease(struct peer *peer)
{
    if (peer->has_had_lease)
        peer_break(peer, WIRE__ERROR__CODE__INVALID, "a connection has one lease at most: open another");
    return !peer->has_had_lease;
}

static bool token_matches(const struct tenancy *tenancy, const ProtobufCBinaryData *token)
{
    unsigned difference = token->len != TOKEN_SIZE;

    for (size_t i = 0; i < TOKEN_SIZE && i < token->len; i++)
        difference |= tenancy->token[i] ^ token->data[i];
    return difference == 0;
}

/* A daemon may have stored the request and died before it answered. */
static bool attach_if_repeated(struct peer *peer, const Wire__Acquire *acquire)
{
    struct tenancy *tenancy;

    if (!acquire->repeated)
        return false;
    TAILQ_FOREACH(tenancy, &peer->server->tenancies, link) {
        if (token_matches(tenancy, &acquire->token)) {
            tenancy_attach(peer, tenancy);
            return true;
        }
    }
    return false;
}

void on_acquire(struct peer *peer, const Wire__Request *request)
{
    const Wire__Acquire *acquire = request->acquire;
    enum lease_kind kind = LEASE_JOB;
    const char *mistake = kind_from_wire(acquire->kind, &kind) ? acquire_mistake(acquire) : "unknown kind of lease";
    struct principal principal = {.who = peer->who};
    struct refusal refusal;

    if (!is_first_lease(peer) || attach_if_repeated(peer, acquire))
        return;
    if (mistake) {
        peer_refuse(peer, WIRE__ERROR__CODE__INVALID, "%s", mistake);
        return;
    }
    if (!request_text_fits(peer, "note", acquire->note) || !may_have_another(peer, kind) ||
        (acquire->behalf && !behalf_resolve(peer, acquire, &principal)))
        return;
    struct tenancy *tenancy = tenancy_new(peer->server, kind, &principal.who, acquire->note);
    if (tenancy && acquire->behalf)
        behalf_fill(tenancy, acquire->behalf, &principal);
    if (!tenancy)
        peer_refuse(peer, WIRE__ERROR__CODE__UNAVAILABLE, "the daemon is out of memory: try again");
    else if (!may_acquire(peer, tenancy) || !fill_request(peer, acquire, tenancy))
        tenancy_free(tenancy);
    else if (!tenancy_submit(tenancy, &refusal))
        peer_pass_refusal(peer, &refusal);
    else
        tenancy_attach(peer, tenancy);
}

void on_attach(struct peer *peer, const Wire__Request *request)
{
    struct tenancy *tenancy = tenancy_find(peer->server, request->attach->lease);

    if (!is_first_lease(peer))
        return;
    /* The token alone: a process may have dropped its privileges since. */
    if (tenancy && token_matches(tenancy, &request->attach->token))
        tenancy_attach(peer, tenancy);
    else
        peer_refuse(peer, WIRE__ERROR__CODE__NOT_FOUND, "lease %" PRIu64 " has ended, or that is not its token",
                    request->attach->lease);
}

static void reply_once_power_is_set(struct peer *peer)
{
    struct tenancy *tenancy = peer->tenancy;

    if (!tenancy || tenancy->lease.state != LEASE_ACTIVE) {
        peer_refuse(peer, WIRE__ERROR__CODE__NOT_FOUND, "the lease ended before its power state was set");
    } else if (!tenancy->lease.operation_under_way && tenancy->power_failure) {
        peer_refuse(peer, WIRE__ERROR__CODE__UNAVAILABLE, "%s", tenancy->power_failure);
    } else if (!tenancy->lease.operation_under_way) {
        peer->reply_with_lease = true;
        tenancy_tell_now(tenancy);
    }
}

void on_set_power(struct peer *peer, const Wire__Request *request)
{
    struct tenancy *tenancy = peer->tenancy;
    struct refusal refusal;

    if (!peer->has_had_lease) {
        peer_break(peer, WIRE__ERROR__CODE__INVALID, "SetPower needs a lease on the connection: send Acquire first");
    } else if ((unsigned)request->set_power->level > WIRE__POWER_LEVEL__POWER_PEAK) {
        peer_refuse(peer, WIRE__ERROR__CODE__INVALID, "unknown power level");
    } else if (!tenancy) {
        peer_refuse(peer, WIRE__ERROR__CODE__NOT_FOUND, "the lease has ended");
    } else if (!policy_set_power(&peer->server->policy, &tenancy->lease, (int)request->set_power->level, &refusal)) {
        peer_pass_refusal(peer, &refusal);
    } else {
        free(tenancy->power_failure);
        tenancy->power_failure = NULL;
        peer_defer(peer, reply_once_power_is_set);
    }
}
