/* A client is a connection as the API sees it: a user, at most one lease, and the request under way.
 *
 * A request's handler ends in one of three ways: it replies, it defers the reply until some condition holds, or it
 * starts a task whose result replies. A client can go at any time, so a task finds it again by the request's sequence
 * number. */
#pragma once

#include "daemon/engine/core/task_runner.h"
#include "daemon/ipc/connection.h"

enum {
    TASKS_PER_USER = 8
};

struct api {
    struct state *state;
    struct engine *engine;
    struct ipc *ipc;
    uint64_t descriptor_limit;

    LIST_HEAD(, client) clients;
    LIST_HEAD(, client) awaiting_lookup; /* they are not read until the directory service has answered, or is late */
    TAILQ_HEAD(, client) deferred;       /* they await a reply */
    LIST_HEAD(, client) followers;       /* of status */
    struct timer status_timer;
};

struct client {
    struct lease_follower follower; /* first, so that the lease's pointer is ours */
    struct api *api;
    struct state *state;
    struct connection *connection;
    struct caller *caller;   /* the connection's */
    struct credentials *who; /* the caller's */
    struct user *user;       /* against whom it counts */
    bool has_had_lease;
    bool awaits_lookup, follows_status, missed_status;
    uint8_t *upload; /* the command of a detached job that is yet to be submitted */
    size_t upload_size;

    /* Zeroed at each request. All but the first two are for its handler. */
    struct pending_request {
        uint64_t sequence; /* 0 once it is answered */
        void (*try_reply)(struct client *client);
        struct device_set devices;
        uint64_t lease_id, inherited_lease_id;
        uint64_t give_up_at, from_at, history_ticket, bookings_ticket;
        bool wants_lease; /* the lease's next description is the reply */
        bool wants_counters, takes_endings;
        void *data;         /* freed with the request */
        struct timer timer; /* stopped with it */
    } request;

    LIST_ENTRY(client) link, lookup_link, follower_link;
    TAILQ_ENTRY(client) deferred_link;
};

/* These answer the request under way. The first takes the descriptors, which may be NULL. */
void client_reply(struct client *client, Wire__Reply *reply, struct frame_fds *fds);
void client_refuse(struct client *client, Wire__Error__Code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void client_pass_refusal(struct client *client, const struct refusal *refusal);

/* Sends the reply that connection_hold_reply has kept. */
void client_send_held_reply(struct client *client);

/* `try_reply` is called after each event, until it replies. */
void client_defer(struct client *client, void (*try_reply)(struct client *client));

/* Forgets the request under way. */
void client_end_request(struct client *client);

/* A task that counts against the client's user. Its owner is the API, and its tag the request's sequence number. With
 * NULL there is nothing more to do. */
struct task *client_new_task(struct client *client, const struct task_kind *kind, task_done *done);

/* The client that still awaits the reply to that request, or NULL. */
struct client *client_awaiting(const struct api *api, uint64_t sequence);

bool client_is_admin(const struct client *client);
bool client_owns(const struct client *client, const struct lease *lease);

enum role {
    ROLE_ANYONE,
    ROLE_ADMIN,
    ROLE_ROOT
};

/* Each of these checks refuses the request when it gives false. */
bool client_has_role(struct client *client, enum role role);
bool client_names_devices(struct client *client, char *const *names, size_t count, struct device_set *devices);
bool client_names_target(struct client *client, const char *name, struct request *request);
bool client_text_fits(struct client *client, const char *what, const char *text);

/* Conditions that several kinds of request wait for. */

/* The ordered cleans of the request's devices have ended, or wait for a holder. */
bool client_cleans_have_settled(const struct client *client);

/* For client_defer: sends the held reply once the request's lease is gone, and every lease that is ending on its
 * devices. The second adds the jobs inside a reservation, which end with it, to those, and for a booking waits until
 * its end is stored. */
void client_reply_once_leases_are_gone(struct client *client);
void client_await_inner_leases(struct client *client, const struct policy_lease *lease);
