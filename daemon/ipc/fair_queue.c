#include "daemon/ipc/fair_queue.h"

static void to_back(struct turns *turns, struct account *account)
{
    TAILQ_REMOVE(&turns->accounts, account, turn_link);
    TAILQ_INSERT_TAIL(&turns->accounts, account, turn_link);
}

void turn_leave(struct peer *peer)
{
    if (!peer->in_turn)
        return;
    peer->in_turn = false;
    TAILQ_REMOVE(&peer->account->asking, peer, turn_link);
    if (TAILQ_EMPTY(&peer->account->asking))
        TAILQ_REMOVE(&peer->server->turns.accounts, peer->account, turn_link);
}

static void on_turn(evutil_socket_t fd, short what, void *argument)
{
    struct turns *turns = argument;

    (void)fd;
    (void)what;
    if (TAILQ_EMPTY(&turns->accounts))
        return;
    /* Only now, so that it also goes behind those who came during its request. */
    if (TAILQ_FIRST(&turns->accounts)->uid == turns->last_served)
        to_back(turns, TAILQ_FIRST(&turns->accounts));
    struct peer *peer = TAILQ_FIRST(&TAILQ_FIRST(&turns->accounts)->asking);
    turns->last_served = peer->account->uid;
    turn_leave(peer);
    if (!TAILQ_EMPTY(&turns->accounts))
        evtimer_add(&turns->next, &(struct timeval){0});
    if (peer->unwatched)
        peer_watch(peer);
    peer_serve(peer);
}

void turns_init(struct server *server)
{
    TAILQ_INIT(&server->turns.accounts);
    evtimer_assign(&server->turns.next, server->events, on_turn, &server->turns);
}

void turn_join(struct peer *peer)
{
    struct turns *turns = &peer->server->turns;

    if (peer->in_turn) {
        /* Or each poll would take time for every connection that waits. */
        event_del(&peer->readable);
        peer->unwatched = true;
        return;
    }
    if (TAILQ_EMPTY(&peer->account->asking))
        TAILQ_INSERT_TAIL(&turns->accounts, peer->account, turn_link);
    TAILQ_INSERT_TAIL(&peer->account->asking, peer, turn_link);
    peer->in_turn = true;
    event_active(&turns->next, EV_TIMEOUT, 0);
}
