#include "daemon/api/restart_worker.h"

#include "daemon/engine/lease/worker_restart.h"
#include "daemon/state/records.h"

static void reply_once_worker_is_ready(struct client *client)
{
    struct lease *lease = client->follower.lease;
    Wire__Reply reply = WIRE__REPLY__INIT;
    struct frame_fds fds = {0};

    if (!lease || lease->model.state != LEASE_ACTIVE) {
        client_refuse(client, WIRE__ERROR__CODE__NOT_FOUND, "the lease has ended");
    } else if (!lease->restarting_worker) {
        client_refuse(client, WIRE__ERROR__CODE__BUSY, "another connection of the lease has got the new worker");
    } else if (frame_fds_add(&fds, worker_restart_take_socket(lease)) == 0) {
        client_reply(client, &reply, &fds);
        record_lease(client->state, lease);
    }
}

void on_restart_worker(struct client *client, const Wire__Request *request)
{
    struct lease *lease = client->follower.lease;

    (void)request;
    if (!client->has_had_lease) {
        connection_break(client->connection, WIRE__ERROR__CODE__INVALID,
                         "RestartWorker needs a lease on the connection: send Acquire first");
    } else if (!lease || lease->model.state > LEASE_ACTIVE) {
        client_refuse(client, WIRE__ERROR__CODE__NOT_FOUND, "the lease has ended");
    } else if (!lease_kind_of(lease)->brokered || lease->model.state < LEASE_ACTIVE) {
        client_refuse(client, WIRE__ERROR__CODE__INVALID, "only an active brokered lease has a worker to restart");
    } else {
        worker_restart_begin(lease);
        client_defer(client, reply_once_worker_is_ready);
    }
}
