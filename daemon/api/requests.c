/* Who may ask what. */
#include "daemon/api/requests.h"

#include "common/base/scope.h"
#include "daemon/api/status.h"
#include "daemon/engine/machine/history.h"
#include "daemon/engine/machine/repartition.h"
#include "daemon/providers/login.h"
#include "daemon/report/describe.h"
#include "daemon/state/device_names.h"

#include <stdarg.h>
#include <string.h>

enum {
    LINES_MAX = 2 * DEVICE_SLOTS
};

static void on_hello(struct peer *peer, const Wire__Request *request)
{
    static char software[] = "gpuvaletd " GPUVALET_VERSION;
    Wire__Hello hello = WIRE__HELLO__INIT;
    Wire__Reply reply = WIRE__REPLY__INIT;

    if (request->hello->version == 0) {
        peer_break(peer, WIRE__ERROR__CODE__INVALID, "there is no protocol version 0: this daemon speaks %d",
                   WIRE_VERSION);
        return;
    }
    peer->greeted = true;
    event_remove_timer(&peer->readable);
    hello.version = WIRE_VERSION;
    hello.software = software;
    reply.hello = &hello;
    peer_reply(peer, &reply, NULL);
}

enum role {
    ROLE_ANYONE,
    ROLE_ADMIN,
    ROLE_ROOT
};

static const struct {
    void (*handle)(struct peer *peer, const Wire__Request *request);
    enum role role;
} handlers[] = {
    [WIRE__REQUEST__BODY_HELLO] = {on_hello, ROLE_ANYONE},
    [WIRE__REQUEST__BODY_STATUS] = {on_status, ROLE_ANYONE},
    [WIRE__REQUEST__BODY_ACQUIRE] = {on_acquire, ROLE_ANYONE},
    [WIRE__REQUEST__BODY_ATTACH] = {on_attach, ROLE_ANYONE},
    [WIRE__REQUEST__BODY_RELEASE] = {on_release, ROLE_ANYONE},
    [WIRE__REQUEST__BODY_EXTEND] = {on_extend, ROLE_ANYONE},
    [WIRE__REQUEST__BODY_SET_POWER] = {on_set_power, ROLE_ANYONE},
    [WIRE__REQUEST__BODY_PARTITION] = {on_partition, ROLE_ANYONE},
    [WIRE__REQUEST__BODY_ADMIN] = {on_admin, ROLE_ADMIN},
    [WIRE__REQUEST__BODY_SESSION] = {on_session, ROLE_ROOT},
    [WIRE__REQUEST__BODY_ENVIRONMENT] = {on_environment, ROLE_ANYONE},
    [WIRE__REQUEST__BODY_HISTORY] = {on_history, ROLE_ANYONE},
    [WIRE__REQUEST__BODY_RECEIPT] = {on_receipt, ROLE_ANYONE},
};

static bool has_role(struct peer *peer, enum role role)
{
    if (role == ROLE_ANYONE || (peer_is_admin(peer) && (role == ROLE_ADMIN || peer->who.uid == geteuid())))
        return true;
    peer_refuse(peer, WIRE__ERROR__CODE__DENIED, "only root%s, outside any container, may do that: use sudo",
                role == ROLE_ADMIN ? " and the members of AdminGroup=" : "");
    return false;
}

bool request_is_from_admin(struct peer *peer)
{
    return has_role(peer, ROLE_ADMIN);
}

bool peer_owns(const struct peer *peer, const struct tenancy *tenancy)
{
    return peer->tenancy == tenancy || (!peer->who.stranger && tenancy->lease.request.tenant.id == peer->who.uid);
}

void request_dispatch(struct peer *peer, const Wire__Request *request)
{
    unsigned body = request->body_case;

    if (peer->greeted == (body == WIRE__REQUEST__BODY_HELLO))
        peer_break(peer, WIRE__ERROR__CODE__INVALID, "a connection starts with Hello, and has only one");
    else if (body >= COUNT_OF(handlers) || !handlers[body].handle)
        peer_refuse(peer, WIRE__ERROR__CODE__UNAVAILABLE,
                    "gpuvaletd " GPUVALET_VERSION " does not know that request: upgrade it, and restart it");
    else if (has_role(peer, handlers[body].role))
        handlers[body].handle(peer, request);
}

bool request_names_devices(struct peer *peer, char *const *names, size_t count, struct device_set *devices)
{
    struct error error;

    *devices = (struct device_set){0};
    if (names_resolve(peer->server, names, count, devices, &error) == 0)
        return true;
    peer_refuse(peer, WIRE__ERROR__CODE__INVALID, "%s", error.text);
    return false;
}

bool request_text_fits(struct peer *peer, const char *what, const char *text)
{
    if (!text || strlen(text) <= NOTE_MAX)
        return true;
    peer_refuse(peer, WIRE__ERROR__CODE__INVALID, "the %s is %zu bytes long, and may be %d at most", what, strlen(text),
                NOTE_MAX);
    return false;
}

struct account *request_charge_helper(struct peer *peer)
{
    enum {
        HELPERS_PER_USER = 8
    };

    if (peer->account->helpers == HELPERS_PER_USER) {
        peer_refuse(peer, WIRE__ERROR__CODE__BUSY, "%s has %d such requests under way: try again after them",
                    peer->account->name, HELPERS_PER_USER);
        return NULL;
    }
    peer->account->helpers++;
    return peer->account;
}

void account_refund_helper(struct account *account)
{
    account->helpers--;
    account_drop_if_unused(account);
}

void lines_start(struct lines *lines)
{
    lines->arena = ARENA(DESCRIPTION_BYTES_MAX);
    wire__reply__init(&lines->reply);
    lines->reply.lines = arena_alloc(&lines->arena, LINES_MAX * sizeof(char *));
}

void lines_add(struct lines *lines, const char *format, ...)
{
    char text[2 * REASON_SIZE];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    char *line = arena_printf(&lines->arena, "%s", text);
    if (!lines->arena.exhausted && lines->reply.n_lines < LINES_MAX)
        lines->reply.lines[lines->reply.n_lines++] = line;
}

void lines_reply(struct lines *lines, struct peer *peer)
{
    peer_reply(peer, &lines->reply, NULL);
    arena_free(&lines->arena);
}

void reply_once_leases_are_gone(struct peer *peer)
{
    const struct policy_lease *lease;

    TAILQ_FOREACH(lease, &peer->server->policy.granted, link)
        if (lease->state == LEASE_ENDING &&
            (lease->id == peer->lease_id || device_set_overlaps(&lease->devices, &peer->devices)))
            return;
    peer_send_held_reply(peer);
}

/* The jobs inside a reservation end with it. */
void peer_await_inner_leases(struct peer *peer, const struct policy_lease *lease)
{
    if (lease_is_user_wide(lease))
        peer->devices = device_set_either(&peer->devices, &lease->devices);
}
