/* Keeps a lease's clients informed. */
#include "daemon/state/lease.h"

#include "common/base/scope.h"
#include "daemon/loop/log.h"
#include "daemon/report/describe.h"
#include "daemon/state/records.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

void tenancy_attach(struct peer *peer, struct tenancy *tenancy)
{
    peer->tenancy = tenancy;
    peer->has_had_lease = peer->reply_with_lease = true;
    LIST_INSERT_HEAD(&tenancy->peers, peer, tenancy_link);
    tenancy_changed(tenancy);
}

void tenancy_detach(struct peer *peer)
{
    struct tenancy *tenancy = peer->tenancy;

    LIST_REMOVE(peer, tenancy_link);
    peer->tenancy = NULL;
    if (LIST_EMPTY(&tenancy->peers) && tenancy->lease.state < LEASE_ACTIVE && !peer->server->stopping)
        policy_end(&peer->server->policy, &tenancy->lease, END_RELEASED, "its client gave up waiting");
}

void tenancy_changed(struct tenancy *tenancy)
{
    if (tenancy->to_tell || LIST_EMPTY(&tenancy->peers))
        return;
    tenancy->to_tell = true;
    TAILQ_INSERT_TAIL(&tenancy->server->tenancies_to_tell, tenancy, tell_link);
}

/* Of what a client acts on; most saves change none of it. */
static uint64_t digest(const struct tenancy *tenancy)
{
    const struct policy_lease *lease = &tenancy->lease;
    const uint64_t parts[] = {lease->state > LEASE_ENDING ? LEASE_ENDING : lease->state, lease->position,
                              lease->expires_at, tenancy->power.level[0] != 0};
    uint64_t sum = 1;

    for (size_t i = 0; i < COUNT_OF(parts); i++)
        sum = sum * 1000003 + parts[i];
    return sum;
}

static void tell_peer(struct tenancy *tenancy, struct peer *peer, Wire__Lease *lease)
{
    Wire__Reply reply = WIRE__REPLY__INIT;
    bool with_socket = tenancy->worker_socket >= 0 && tenancy->lease.state == LEASE_ACTIVE;
    struct frame_fds fds;

    fds.count = 0;
    if (with_socket)
        fds.fd[fds.count++] = fd_take(&tenancy->worker_socket);
    reply.n_leases = 1;
    reply.leases = &lease;
    if (peer->reply_with_lease)
        peer_reply(peer, &reply, &fds);
    else
        peer_send_event(peer, &reply, &fds);
    if (with_socket)
        record_tenancy(tenancy);
}

void tenancy_tell_now(struct tenancy *tenancy)
{
    bool news = tenancy->notice_count > 0 || tenancy->told_digest != digest(tenancy);
    struct arena arena = ARENA(DESCRIPTION_BYTES_MAX);
    struct peer *peer;

    if (LIST_EMPTY(&tenancy->peers))
        return;
    Wire__Lease *lease = NULL;
    LIST_FOREACH(peer, &tenancy->peers, tenancy_link) {
        if (!news && !peer->reply_with_lease)
            continue;
        lease = lease ? lease : describe_own_lease(&arena, tenancy);
        if (arena.exhausted)
            peer_break(peer, WIRE__ERROR__CODE__UNAVAILABLE, "the daemon is out of memory");
        else
            tell_peer(tenancy, peer, lease);
    }
    arena_free(&arena);
    tenancy->told_digest = digest(tenancy);
    while (tenancy->notice_count)
        free(tenancy->notices[--tenancy->notice_count]);
}

void tenancies_tell(struct server *server)
{
    for (struct tenancy *tenancy; (tenancy = TAILQ_FIRST(&server->tenancies_to_tell));) {
        TAILQ_REMOVE(&server->tenancies_to_tell, tenancy, tell_link);
        tenancy->to_tell = false;
        tenancy_tell_now(tenancy);
    }
}

void tenancy_notice(struct tenancy *tenancy, const char *format, ...)
{
    char text[2 * REASON_SIZE];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    log_message(LOG_NOTICE, "to %s, lease %" PRIu64 ": %s", tenancy->lease.request.tenant.name, tenancy->lease.id,
                text);
    if (LIST_EMPTY(&tenancy->peers) && tenancy->lease.was_active && lease_is_user_wide(&tenancy->lease)) {
        if (tenancy->account)
            terminals_write(tenancy->server, tenancy->who.uid, text);
        return;
    }
    char *notice = tenancy->notice_count < NOTICES_MAX ? strdup(text) : NULL;
    if (notice)
        tenancy->notices[tenancy->notice_count++] = notice;
    tenancy_changed(tenancy);
}
