/* One client's connection. */
#pragma once

#include "daemon/host/process/origin.h"
#include "daemon/state/user.h"
#include "proto/arena.h"
#include "proto/frame.h"
#include "proto/gpuvalet.pb-c.h"

#ifndef SO_PASSRIGHTS
#define SO_PASSRIGHTS 83
#endif

struct peer {
    struct server *server;
    struct account *account;
    int fd;
    struct event readable, writable;
    STAILQ_HEAD(, outgoing) outbox;
    bool awaits_lookup; /* it is not read meanwhile */
    bool greeted;
    bool in_turn, unwatched; /* see turns.h */
    bool kernel_refuses_fds;
    bool broken; /* it is dropped from the loop, so that no caller is left holding it */

    /* From the socket, as it was at connect. */
    struct credentials who;
    pid_t pid;
    int pidfd;
    struct process_origin origin;

    uint32_t serial; /* of the request that awaits its reply, or 0 */
    uint64_t tick;   /* when that came */
    void (*try_reply)(struct peer *peer);
    struct device_set devices; /* that the request is about */
    uint64_t lease_id;         /* likewise */
    uint64_t from_at;          /* likewise */
    struct outgoing *held_reply;

    struct tenancy *tenancy;
    bool has_had_lease;
    bool reply_with_lease;
    bool follows, missed_status;
    bool wants_counters;
    bool was_sent_files;

    TAILQ_ENTRY(peer) link, deferred_link, turn_link;
    LIST_ENTRY(peer) tenancy_link, follower_link;
};

/* Takes the descriptor. */
void peer_accept(struct server *server, int fd);
void peer_free(struct peer *peer);

void peers_resume(struct server *server); /* those whose look-up is over, or late */
void peer_watch(struct peer *peer);
void peer_serve(struct peer *peer); /* one request; it may free the peer */

/* Says why, and ends the connection. */
void peer_break(struct peer *peer, Wire__Error__Code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* These answer the request under way. They take the descriptors, which may be NULL. */
void peer_reply(struct peer *peer, Wire__Reply *reply, struct frame_fds *fds);
void peer_refuse(struct peer *peer, Wire__Error__Code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void peer_pass_refusal(struct peer *peer, const struct refusal *refusal);

void peer_send_event(struct peer *peer, Wire__Reply *event, struct frame_fds *fds);

/* `try_reply` is called whenever things have settled, until it replies. */
void peer_defer(struct peer *peer, void (*try_reply)(struct peer *peer));
void peers_try_deferred(struct server *server);

/* For a reply that is written now and sent later. */
void peer_hold_reply(struct peer *peer, Wire__Reply *reply);
void peer_send_held_reply(struct peer *peer);

/* The peer that still awaits the reply to the request of that tick, or NULL. */
struct peer *peer_awaiting(const struct server *server, uint64_t tick);

bool peer_is_admin(const struct peer *peer);

Wire__Error__Code refusal_code(enum refusal_kind kind);
