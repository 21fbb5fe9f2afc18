/* Clients that add nothing to what they time: a message is packed before the clock starts, and read after it stops. */
#pragma once

#include "proto/frame.h"
#include "proto/gpuvalet.pb-c.h"
#include "tests/bench/rounds.h"

struct packet {
    size_t size;
    uint8_t bytes[1 + FRAME_PAYLOAD_MAX];
};

/* The caller is root, and the server sees `uid`. */
int connect_as(uid_t uid, const char *path, int type);

void packet_send(int socket, const struct packet *packet);
void packet_receive(int socket, struct packet *packet);
uint64_t timed_call(int socket, const struct packet *request, struct packet *reply);

/* gpuvaletd's own protocol. A reply that is an error ends the program. */
int daemon_connect(uid_t uid, const char *path);
void pack_acquire(struct packet *packet, Wire__LeaseKind kind, const char *gpu); /* NULL for any */
void pack_release(struct packet *packet);
void pack_revoke(struct packet *packet, const char *gpu);
void pack_status(struct packet *packet, bool fresh);
void pack_receipt(struct packet *packet);
void pack_environment(struct packet *packet);

struct answer {
    bool is_event;
    Wire__Lease__State state; /* of its first lease, or 0 */
    uint64_t wipe_ms;         /* of a receipt's first GPU, or 0 */
};
struct answer answer_of(const struct packet *reply);

/* Passes over events. */
struct answer daemon_call(int socket, const struct packet *request);
void daemon_lease(int socket, Wire__LeaseKind kind, const char *gpu);
