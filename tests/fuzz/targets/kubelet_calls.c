/* The input is what a client sends to gpuvalet-kubelet's gRPC server after HTTP/2's preface. */
#include "client/kubelet/grpc.h"
#include "client/kubelet/kubelet.pb-c.h"
#include "client/output/output.h"
#include "common/base/scope.h"
#include "tests/fuzz/fuzz.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>

static const char preface[] = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0"; /* and empty settings */

static struct event_base *events;
static struct sockaddr_un address = {.sun_family = AF_UNIX};

static void echo(struct grpc_call *call, const void *request, void *context)
{
    (void)context;
    grpc_reply(call, request);
}

static void watch(struct grpc_call *call, const void *request, void *context)
{
    (void)request, (void)context;
    grpc_wait(call, "topic");
}

static const struct grpc_method methods[] = {
    {"/echo", &kubelet__claims__descriptor, echo}, {"/watch", &kubelet__empty__descriptor, watch}, {0}};

void fuzz_start(void)
{
    (void)signal(SIGPIPE, SIG_IGN);
    events = event_base_new();
    TEXT_FORMAT(address.sun_path, "%s-%d", fuzz_path("socket"), getpid());
}

void fuzz_one(struct input input)
{
    struct grpc_server *server = grpc_server_new(events, NULL);
    AUTO_CLOSE int client = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    Kubelet__Empty empty = KUBELET__EMPTY__INIT;
    struct error error;

    CHECK(grpc_listen(server, address.sun_path, methods, &error) == 0);
    CHECK(connect(client, (struct sockaddr *)&address, sizeof(address)) == 0);
    CHECK(write(client, preface, sizeof(preface)) > 0 && write(client, input.bytes, input.size) >= 0);
    event_base_loop(events, EVLOOP_NONBLOCK);
    grpc_send_all(server, "topic", &empty.base);
    event_base_loop(events, EVLOOP_NONBLOCK);
    grpc_finish_all(server, "topic", GRPC_UNAVAILABLE, "100% d\xc3\xa9j\xc3\xa0\n");
    CHECK(grpc_send_all(server, "topic", &empty.base) == 0);
    event_base_loop(events, EVLOOP_NONBLOCK);
    grpc_server_free(server);
    event_base_loop(events, EVLOOP_NONBLOCK); /* libevent frees a connection there */
    CHECK(access(address.sun_path, F_OK) < 0);
    scratch_free();
}
