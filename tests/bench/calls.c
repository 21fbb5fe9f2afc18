#include "tests/bench/calls.h"

#include "common/base/clock.h"

#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static struct sockaddr_un address_of(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    (void)snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
    return address;
}

int connect_as(uid_t uid, const char *path, int type)
{
    struct sockaddr_un address = address_of(path);
    int fd = (int)must(socket(AF_UNIX, type, 0), "make a socket");
    uid_t own = geteuid();

    if (uid != own)
        must(seteuid(uid), "act as another user");
    if (connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        err(1, "cannot connect to %s", path);
    if (uid != own)
        must(seteuid(own), "be root again");
    return fd;
}

void packet_send(int socket, const struct packet *packet)
{
    must(send(socket, packet->bytes, packet->size, MSG_NOSIGNAL), "send a request");
}

void packet_receive(int socket, struct packet *packet)
{
    packet->size = must(recv(socket, packet->bytes, sizeof(packet->bytes), 0), "receive a reply");
    if (packet->size == 0)
        errx(1, "the server closed the connection");
}

uint64_t timed_call(int socket, const struct packet *request, struct packet *reply)
{
    uint64_t start = monotonic_ns();

    packet_send(socket, request);
    packet_receive(socket, reply);
    return monotonic_ns() - start;
}

#define PACK(packet, BODY, body, message)                                        \
    do {                                                                         \
        Wire__Request request = WIRE__REQUEST__INIT;                             \
        request.serial = 1;                                                      \
        request.body_case = WIRE__REQUEST__BODY_##BODY;                          \
        request.body = message;                                                  \
        (packet)->bytes[0] = 0;                                                  \
        (packet)->size = 1 + wire__request__pack(&request, (packet)->bytes + 1); \
    } while (0)

void pack_acquire(struct packet *packet, Wire__LeaseKind kind, const char *gpu)
{
    Wire__Acquire acquire = WIRE__ACQUIRE__INIT;

    acquire.kind = kind;
    acquire.gpus = (char **)&gpu;
    acquire.n_gpus = gpu != NULL;
    PACK(packet, ACQUIRE, acquire, &acquire);
}

void pack_release(struct packet *packet)
{
    Wire__Release release = WIRE__RELEASE__INIT;

    release.has_force = release.force = true;
    PACK(packet, RELEASE, release, &release);
}

void pack_revoke(struct packet *packet, const char *gpu)
{
    Wire__Admin admin = WIRE__ADMIN__INIT;

    admin.verb = WIRE__ADMIN__VERB__REVOKE;
    admin.gpus = (char **)&gpu;
    admin.n_gpus = 1;
    PACK(packet, ADMIN, admin, &admin);
}

void pack_status(struct packet *packet, bool fresh)
{
    Wire__StatusQuery status = WIRE__STATUS_QUERY__INIT;

    status.has_fresh = status.fresh = fresh;
    PACK(packet, STATUS, status, &status);
}

void pack_receipt(struct packet *packet)
{
    Wire__ReceiptQuery receipt = WIRE__RECEIPT_QUERY__INIT;

    PACK(packet, RECEIPT, receipt, &receipt);
}

void pack_environment(struct packet *packet)
{
    Wire__EnvironmentQuery environment = WIRE__ENVIRONMENT_QUERY__INIT;

    PACK(packet, ENVIRONMENT, environment, &environment);
}

struct answer answer_of(const struct packet *reply)
{
    Wire__Reply *message = reply->bytes[0] ? NULL : wire__reply__unpack(NULL, reply->size - 1, reply->bytes + 1);

    if (!message || message->error)
        errx(1, "gpuvaletd said: %s", message ? message->error->message : "something that is no whole reply");
    struct answer answer = {message->serial == 0, message->n_leases ? message->leases[0]->state : 0, 0};
    if (message->receipt && message->receipt->n_gpus && message->receipt->gpus[0]->wipe)
        answer.wipe_ms = message->receipt->gpus[0]->wipe->took_ms;
    wire__reply__free_unpacked(message, NULL);
    return answer;
}

struct answer daemon_call(int socket, const struct packet *request)
{
    static struct packet reply;

    for (packet_send(socket, request);;) {
        packet_receive(socket, &reply);
        struct answer answer = answer_of(&reply);
        if (!answer.is_event)
            return answer;
    }
}

int daemon_connect(uid_t uid, const char *path)
{
    static struct packet packet;
    Wire__Hello hello = WIRE__HELLO__INIT;
    int fd = connect_as(uid, path, SOCK_SEQPACKET);

    hello.version = WIRE_VERSION;
    PACK(&packet, HELLO, hello, &hello);
    daemon_call(fd, &packet);
    return fd;
}

void daemon_lease(int socket, Wire__LeaseKind kind, const char *gpu)
{
    static struct packet packet;

    pack_acquire(&packet, kind, gpu);
    if (daemon_call(socket, &packet).state != WIRE__LEASE__STATE__ACTIVE)
        errx(1, "the GPU was not ready");
}
