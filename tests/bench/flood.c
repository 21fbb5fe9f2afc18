/* bench-flood SOCKET KIND: times a user's status and root's revoke, each from its connect, in quiet and while a third
 * user floods the daemon. The daemon has one core, and the clients share the other. The bystander has priority there,
 * so that it waits for the daemon alone and not for the flooder's time slice. A last line has the flooder's requests a
 * second. */
#include "common/base/clock.h"
#include "common/base/scope.h"
#include "tests/bench/calls.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum {
    BYSTANDER = 61001,
    REVOKED = 61002,
    FLOODER = 61003,
    PAUSE_US = 150,
    DRAIN_US = 20000
};

static const char *path;
static pid_t flooder;
static _Atomic uint64_t *answered;
static uint64_t flooded_ns, flooding_since;

static void watch(int poller, int socket)
{
    must(epoll_ctl(poller, EPOLL_CTL_ADD, socket, &(struct epoll_event){EPOLLIN, {.fd = socket}}), "watch a socket");
}

/* Keeps a request under way on every connection. */
static _Noreturn void flood_with_status(unsigned connections)
{
    static struct packet request;
    static struct packet reply;
    int poller = (int)must(epoll_create1(0), "make an epoll");

    pack_status(&request, false);
    while (connections--) {
        int socket = daemon_connect(FLOODER, path);
        watch(poller, socket);
        packet_send(socket, &request);
    }
    raise(SIGSTOP);
    for (struct epoll_event event;;) {
        if (epoll_wait(poller, &event, 1, -1) == 1) {
            packet_receive(event.data.fd, &reply);
            packet_send(event.data.fd, &request);
            ++*answered;
        }
    }
}

static _Noreturn void flood_with_leases(void)
{
    static struct packet release;

    pack_release(&release);
    raise(SIGSTOP);
    for (;; *answered += 3) {
        AUTO_CLOSE int socket = daemon_connect(FLOODER, path);
        daemon_lease(socket, WIRE__LEASE_KIND__KIND_JOB, "1");
        daemon_call(socket, &release);
    }
}

/* It waits for no answer, and so keeps the queue of the listening socket full. */
static _Noreturn void flood_with_connections(void)
{
    raise(SIGSTOP);
    for (;; ++*answered)
        close(connect_as(FLOODER, path, SOCK_SEQPACKET));
}

static void await_stop(void)
{
    int status;

    if (waitpid(flooder, &status, WUNTRACED) < 0 || !WIFSTOPPED(status))
        errx(1, "the flooder has gone");
}

static void start_flooder(const char *kind)
{
    answered = mmap(NULL, sizeof(*answered), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    flooder = (pid_t)must(answered == MAP_FAILED ? -1 : fork(), "start the flooder");
    if (flooder == 0) {
        must(setuid(FLOODER), "become the flooder");
        if (strcmp(kind, "leases") == 0)
            flood_with_leases();
        if (strcmp(kind, "connections") == 0)
            flood_with_connections();
        flood_with_status(strtoul(kind, NULL, 10));
    }
    await_stop();
}

static void be_quiet(void *state)
{
    (void)state;
    if (!flooding_since)
        return;
    kill(flooder, SIGSTOP);
    await_stop();
    flooded_ns += monotonic_ns() - flooding_since;
    flooding_since = 0;
    close(daemon_connect(BYSTANDER, path));
    usleep(DRAIN_US);
}

static void flood(void *state)
{
    (void)state;
    if (!flooding_since)
        flooding_since = monotonic_ns();
    kill(flooder, SIGCONT);
}

struct asker {
    uid_t uid;
    struct packet request;
};

/* The pause is the flooder's time to fill the daemon's sockets. */
static uint64_t sample_request(void *state)
{
    struct asker *asker = state;

    usleep(PAUSE_US);
    uint64_t start = monotonic_ns();
    AUTO_CLOSE int socket = daemon_connect(asker->uid, path);
    daemon_call(socket, &asker->request);
    return monotonic_ns() - start;
}

static uint64_t sample_revoke(void *state)
{
    AUTO_CLOSE int tenant = daemon_connect(REVOKED, path);

    daemon_lease(tenant, WIRE__LEASE_KIND__KIND_JOB, "0");
    return sample_request(state);
}

int main(int argc, char **argv)
{
    static struct asker user;
    static struct asker root;
    const struct contender contenders[] = {{sample_request, &user, be_quiet},
                                           {sample_revoke, &root, be_quiet},
                                           {sample_request, &user, flood},
                                           {sample_revoke, &root, flood}};

    if (argc != 3)
        errx(64, "usage: bench-flood SOCKET NUMBER|leases|connections");
    path = argv[1];
    start_flooder(argv[2]);
    user.uid = BYSTANDER;
    pack_status(&user.request, false);
    pack_revoke(&root.request, "0");
    must(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1}), "take a real-time priority");
    rounds_run((struct plan){.rounds = 20, .warm_up = 10, .samples = 100}, contenders, COUNT_OF(contenders));
    be_quiet(NULL);
    printf("%.0f\n", (double)*answered * 1e9 / (double)flooded_ns);
    kill(flooder, SIGKILL);
    waitpid(flooder, NULL, 0);
    return 0;
}
