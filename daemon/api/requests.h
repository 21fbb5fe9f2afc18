/* What clients may ask. A handler replies at once, or defers. */
#pragma once

#include "daemon/state/lease.h"

/* requests.c */
void request_dispatch(struct peer *peer, const Wire__Request *request);
bool peer_owns(const struct peer *peer, const struct tenancy *tenancy);

/* Each replies with the error when it gives false. */
bool request_is_from_admin(struct peer *peer);
bool request_names_devices(struct peer *peer, char *const *names, size_t count, struct device_set *devices);
bool request_text_fits(struct peer *peer, const char *what, const char *text);

/* A helper that a request starts counts against its user until it is done, whatever becomes of the connection. The
 * first replies with the error when it gives NULL. */
struct account *request_charge_helper(struct peer *peer);
void account_refund_helper(struct account *account);

/* A reply of lines of text. */
struct lines {
    struct arena arena;
    Wire__Reply reply;
};
void lines_start(struct lines *lines);
void lines_add(struct lines *lines, const char *format, ...) __attribute__((format(printf, 2, 3)));
void lines_reply(struct lines *lines, struct peer *peer);

/* Sends the held reply once the peer's `lease_id` is gone, and every lease that is ending on its `devices`. */
void reply_once_leases_are_gone(struct peer *peer);
void peer_await_inner_leases(struct peer *peer, const struct policy_lease *lease);

/* request_acquire.c */
void on_acquire(struct peer *peer, const Wire__Request *request);
void on_attach(struct peer *peer, const Wire__Request *request);
void on_set_power(struct peer *peer, const Wire__Request *request);
void request_set_wait(struct request *request, uint64_t now, uint64_t wait_ms);

/* behalf.c */
const char *behalf_mistake(const Wire__Acquire *acquire);

/* Says whose lease it would be, and its cgroup. Replies, and gives false, when no new lease is to be made. */
struct principal {
    struct credentials who;
    uint64_t cgroup_id;
    struct pidref init; /* of a container */
};
bool behalf_resolve(struct peer *peer, const Wire__Acquire *acquire, struct principal *principal);
void behalf_fill(struct tenancy *tenancy, const Wire__Behalf *behalf, const struct principal *principal);

/* request_release.c */
void on_release(struct peer *peer, const Wire__Request *request);
void on_extend(struct peer *peer, const Wire__Request *request);
void on_environment(struct peer *peer, const Wire__Request *request);

/* request_receipt.c */
void on_receipt(struct peer *peer, const Wire__Request *request);

/* request_admin.c */
void on_admin(struct peer *peer, const Wire__Request *request);

/* The ordered cleans of the peer's devices have ended, or wait for a holder. */
bool cleans_have_settled(const struct peer *peer);
