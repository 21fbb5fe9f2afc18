/* Each piece is a record of the state file. The daemon starts on them, has its leases revoked, and starts again. */
#include "common/base/scope.h"
#include "daemon/store/state.pb-c.h"
#include "daemon/store/store.h"
#include "tests/fuzz/daemon.h"

enum {
    TAG_OVERWRITE = 128, /* the piece goes over the start of the record that the rest of the tag names, unsummed */
};

const ProtobufCMessageDescriptor *const fuzz_schema = &stored__record__descriptor;

static void write_state(struct input input)
{
    struct store store;
    struct error error;

    CHECK(store_open(&store, daemon_state_directory(), &error) == 0);
    for (struct piece piece; input_next(&input, &piece);) {
        off_t offset = (off_t)(piece.tag % store.count) * STORE_RECORD_SIZE;
        if (piece.tag & TAG_OVERWRITE)
            CHECK(pwrite(store.fd, piece.bytes, piece.size, offset) == (ssize_t)piece.size);
        else if (piece.size <= STORE_PAYLOAD_MAX)
            CHECK(store_write(&store, &(unsigned){0}, piece.bytes, piece.size) == 0);
    }
    store_close(&store);
}

static void revoke_all(void)
{
    Wire__Admin admin = WIRE__ADMIN__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;

    admin.verb = WIRE__ADMIN__VERB__REVOKE;
    admin.n_gpus = 1;
    admin.gpus = (char *[]){"0-1"};
    request.body_case = WIRE__REQUEST__BODY_ADMIN;
    request.admin = &admin;
    daemon_check();
    AUTO_CLOSE int connection = daemon_connect(geteuid());
    daemon_greet(connection);
    daemon_send(connection, &request);
    daemon_check();
    daemon_read(connection);
}

static void check_mended(void)
{
    CHECK(!daemon_check() || allocation_has_failed());
}

void fuzz_start(void)
{
    daemon_prepare();
}

void fuzz_one(struct input input)
{
    daemon_forget();
    write_state(input);
    daemon_serve(revoke_all);
    daemon_serve(check_mended);
}
