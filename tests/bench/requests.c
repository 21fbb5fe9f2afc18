/* bench-requests KIND=SOCKET...: times one kind of request at each socket, side by side. */
#include "common/base/clock.h"
#include "common/base/scope.h"
#include "tests/bench/calls.h"
#include "tests/bench/peers.h"

#include <string.h>

enum {
    TENANT = 61001,
    RESERVER = 61002
};

struct client {
    const char *path;
    int socket;
    struct packet request, release, reply;
};

static struct client *client_open(uid_t uid, const char *path)
{
    struct client *client = must_allocate(sizeof(*client));

    client->path = path;
    client->socket = daemon_connect(uid, path);
    pack_release(&client->release);
    return client;
}

static uint64_t sample_query(void *state)
{
    struct client *client = state;
    uint64_t time = timed_call(client->socket, &client->request, &client->reply);

    answer_of(&client->reply);
    return time;
}

static struct contender environment(const char *path)
{
    struct client *client = client_open(RESERVER, path);

    pack_environment(&client->request);
    return (struct contender){sample_query, client, NULL};
}

static struct contender status(const char *path)
{
    struct client *client = client_open(TENANT, path);

    pack_status(&client->request, false);
    return (struct contender){sample_query, client, NULL};
}

static uint64_t sample_grant(void *state)
{
    struct client *client = state;
    AUTO_CLOSE int socket = daemon_connect(TENANT, client->path);
    uint64_t time = timed_call(socket, &client->request, &client->reply);

    if (answer_of(&client->reply).state != WIRE__LEASE__STATE__ACTIVE)
        errx(1, "no GPU was ready");
    daemon_call(socket, &client->release);
    return time;
}

static struct contender grant(const char *path)
{
    struct client *client = client_open(TENANT, path);

    pack_acquire(&client->request, WIRE__LEASE_KIND__KIND_JOB, NULL);
    return (struct contender){sample_grant, client, NULL};
}

/* Shows whatever work the daemon leaves until after its reply. */
static uint64_t sample_lease(void *state)
{
    uint64_t start = monotonic_ns();

    sample_grant(state);
    return monotonic_ns() - start;
}

static struct contender lease(const char *path)
{
    return (struct contender){sample_lease, grant(path).state, NULL};
}

static struct contender contender_named(char *argument)
{
    static const struct {
        const char *name;
        struct contender (*open)(const char *path);
    } kinds[] = {
        {"echo", echo_call},  {"dbus-ping", dbus_ping}, {"seatd-ping", seatd_ping}, {"seatd-open", seatd_open},
        {"env", environment}, {"status", status},       {"grant", grant},           {"lease", lease},
    };
    const char *name = strsep(&argument, "=");

    for (size_t i = 0; argument && i < COUNT_OF(kinds); i++)
        if (strcmp(name, kinds[i].name) == 0)
            return kinds[i].open(argument);
    errx(64, "%s is no KIND=SOCKET", name);
}

int main(int argc, char **argv)
{
    AUTO_FREE struct contender *contenders = must_allocate(argc * sizeof(*contenders));

    for (int i = 1; i < argc; i++)
        contenders[i - 1] = contender_named(argv[i]);
    rounds_run((struct plan){.rounds = 100, .warm_up = 10, .samples = 100}, contenders, argc - 1);
    return 0;
}
