#include "daemon/api/requests.h"

#include "common/base/scope.h"
#include "daemon/api/acquire.h"
#include "daemon/api/admin.h"
#include "daemon/api/book.h"
#include "daemon/api/exempt.h"
#include "daemon/api/history.h"
#include "daemon/api/jobs.h"
#include "daemon/api/partition.h"
#include "daemon/api/receipt.h"
#include "daemon/api/release.h"
#include "daemon/api/session.h"
#include "daemon/api/status.h"
#include "daemon/loop/log.h"

static void on_hello(struct client *client, const Wire__Request *request)
{
    static char software[] = "gpuvaletd " GPUVALET_VERSION;
    Wire__Hello hello = WIRE__HELLO__INIT;
    Wire__Reply reply = WIRE__REPLY__INIT;

    if (request->hello->version == 0) {
        connection_break(client->connection, WIRE__ERROR__CODE__INVALID,
                         "there is no protocol version 0: this daemon speaks %d", WIRE_VERSION);
        return;
    }
    connection_greet(client->connection);
    hello.version = WIRE_VERSION;
    hello.software = software;
    reply.hello = &hello;
    client_reply(client, &reply, NULL);
}

static const struct {
    void (*handle)(struct client *client, const Wire__Request *request);
    enum role role;
} handlers[] = {
    [WIRE__REQUEST__BODY_HELLO] = {on_hello, ROLE_ANYONE},
    [WIRE__REQUEST__BODY_STATUS] = {on_status, ROLE_ANYONE},
    [WIRE__REQUEST__BODY_ACQUIRE] = {on_acquire, ROLE_ANYONE},
    [WIRE__REQUEST__BODY_BOOK] = {on_book, ROLE_ANYONE},
    [WIRE__REQUEST__BODY_ATTACH] = {on_attach, ROLE_ANYONE},
    [WIRE__REQUEST__BODY_RELEASE] = {on_release, ROLE_ANYONE},
    [WIRE__REQUEST__BODY_EXTEND] = {on_extend, ROLE_ANYONE},
    [WIRE__REQUEST__BODY_SET_POWER] = {on_set_power, ROLE_ANYONE},
    [WIRE__REQUEST__BODY_RESTART_WORKER] = {on_restart_worker, ROLE_ANYONE},
    [WIRE__REQUEST__BODY_PARTITION] = {on_partition, ROLE_ANYONE}, /* a switch needs an admin */
    [WIRE__REQUEST__BODY_ADMIN] = {on_admin, ROLE_ADMIN},
    [WIRE__REQUEST__BODY_SESSION] = {on_session, ROLE_ROOT},
    [WIRE__REQUEST__BODY_ENVIRONMENT] = {on_environment, ROLE_ANYONE},
    [WIRE__REQUEST__BODY_HISTORY] = {on_history, ROLE_ANYONE},
    [WIRE__REQUEST__BODY_RECEIPT] = {on_receipt, ROLE_ANYONE},
    [WIRE__REQUEST__BODY_UPLOAD] = {on_upload, ROLE_ANYONE},
    [WIRE__REQUEST__BODY_SUBMIT] = {on_submit, ROLE_ANYONE},
    [WIRE__REQUEST__BODY_JOBS] = {on_jobs, ROLE_ANYONE},
    [WIRE__REQUEST__BODY_CANCEL] = {on_cancel, ROLE_ANYONE},
    [WIRE__REQUEST__BODY_EXEMPT] = {on_exempt, ROLE_ROOT},
};

void request_dispatch(struct client *client, const Wire__Request *request)
{
    unsigned body = request->body_case;

    client->request.sequence = loop_next_sequence(client->api->engine->loop);
    if (body >= COUNT_OF(handlers) || !handlers[body].handle) {
        client_refuse(client, WIRE__ERROR__CODE__UNAVAILABLE,
                      "gpuvaletd " GPUVALET_VERSION " does not know that request: upgrade it, and restart it");
        return;
    }
    log_debug("%s from %s, pid %d", protobuf_c_message_descriptor_get_field(request->base.descriptor, body)->name,
              client->user->name, client->caller->pid);
    if (client_has_role(client, handlers[body].role))
        handlers[body].handle(client, request);
}
