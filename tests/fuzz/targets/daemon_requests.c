/* Each piece is a request on one of four connections: an admin's, two of one user's and one of another's. */
#include "common/base/scope.h"
#include "proto/frame.h"
#include "tests/fuzz/daemon.h"

#include <sys/socket.h>

enum {
    CONNECTIONS = 4, /* the tag's low bits */
    TAG_HURRIED = 4, /* the next request comes before the tasks have finished */
    TAG_HANG_UP = 8,
    TAG_RESTART = 16,
    TAG_NO_HELLO = 32,
    TAG_RAW = 64, /* the piece has the frame's flags too */
};

const ProtobufCMessageDescriptor *const fuzz_schema = &wire__request__descriptor;

static struct input rest;

static void deliver(const struct piece *piece, int connections[CONNECTIONS])
{
    const uid_t uids[CONNECTIONS] = {geteuid(), 1001, 1001, 1002};
    int *connection = &connections[piece->tag % CONNECTIONS];

    if (*connection < 0) {
        *connection = daemon_connect(uids[piece->tag % CONNECTIONS]);
        if (!(piece->tag & TAG_NO_HELLO))
            daemon_greet(*connection);
    }
    if (piece->tag & TAG_RAW)
        send(*connection, piece->bytes, piece->size, MSG_NOSIGNAL);
    else
        frame_send(*connection, piece->bytes, piece->size, false, NULL, 0);
    daemon_step(!(piece->tag & TAG_HURRIED));
    daemon_read(*connection);
    if (piece->tag & TAG_HANG_UP)
        scope_close(connection);
}

static void converse(void)
{
    int connections[CONNECTIONS] = {-1, -1, -1, -1};
    struct piece piece = {0};

    /* Whatever it was asked, it can read what it stored. */
    CHECK(!daemon_check() || allocation_has_failed());
    while (!(piece.tag & TAG_RESTART) && !daemon_has_stopped() && input_next(&rest, &piece))
        deliver(&piece, connections);
    if (!(piece.tag & TAG_RESTART))
        daemon_check();
    for (size_t i = 0; i < CONNECTIONS; i++) {
        if (connections[i] >= 0)
            daemon_read(connections[i]);
        scope_close(&connections[i]);
    }
}

void fuzz_start(void)
{
    daemon_prepare();
}

void fuzz_one(struct input input)
{
    rest = input;
    daemon_forget();
    do
        daemon_serve(converse);
    while (rest.size >= PIECE_HEADER_SIZE);
}
