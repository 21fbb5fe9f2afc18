#include "tests/fuzz/daemon.h"

#include "common/base/file.h"
#include "common/base/scope.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/host/holders/proc_scan.h"
#include "daemon/host/process/process.h"
#include "daemon/host/process/spawn.h"
#include "proto/message.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdalign.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>

enum {
    REPLY_BYTES_MAX = 16 << 20,
    ROUNDS_MAX = 10000
};

struct helper {
    STAILQ_ENTRY(helper) link;
    const struct task_kind *kind;
    int status;
    struct error error;
    alignas(max_align_t) unsigned char data[];
};

static struct options options = {.config_required = true};
static struct server *running;
static void (*conversation)(const struct server *server);
static STAILQ_HEAD(, helper) helpers = STAILQ_HEAD_INITIALIZER(helpers);
static uid_t connecting_uid;

/* Nothing may leave this process: it starts, signals and looks at no other, and writes nothing to the tree. */

MOCK(spawn);
pid_t __wrap_spawn(int cgroup, const int *keep, size_t keep_count)
{
    (void)cgroup, (void)keep, (void)keep_count;
    return -EAGAIN;
}

MOCK(kill);
int __wrap_kill(pid_t pid, int signal)
{
    (void)pid, (void)signal;
    errno = ESRCH;
    return -1;
}

MOCK(process_signal);
int __wrap_process_signal(int pidfd, int signal)
{
    (void)pidfd, (void)signal;
    return -ESRCH;
}

/* Helpers wait for nothing. */
MOCK(poll);
int __wrap_poll(struct pollfd *fds, nfds_t count, int timeout_ms)
{
    (void)timeout_ms;
    return __real_poll(fds, count, 0);
}

MOCK(process_open);
int __wrap_process_open(pid_t pid)
{
    return pid == getpid() || pid == LIVING_PID ? __real_process_open(getpid()) : -ESRCH;
}

MOCK(pidref_open);
int __wrap_pidref_open(const struct pidref *pidref)
{
    return __wrap_process_open(pidref->pid);
}

MOCK(pidref_open_quickly);
int __wrap_pidref_open_quickly(const struct pidref *pidref)
{
    return __wrap_process_open(pidref->pid);
}

MOCK(proc_scan_descriptors);
int __wrap_proc_scan_descriptors(struct proc_scan *proc_scan)
{
    proc_scan->has_descriptors = proc_scan->has_the_rest = true;
    return 0;
}

MOCK(file_write);
int __wrap_file_write(const char *text, const char *path_format, ...)
{
    (void)text, (void)path_format;
    return -EROFS;
}

/* So that an input can hold a token. */
MOCK(getrandom);
ssize_t __wrap_getrandom(void *bytes, size_t size, unsigned flags)
{
    (void)flags;
    memset(bytes, 't', size);
    return (ssize_t)size;
}

MOCK(getsockopt);
int __wrap_getsockopt(int fd, int level, int name, void *value, socklen_t *size)
{
    int r = __real_getsockopt(fd, level, name, value, size);

    if (r == 0 && name == SO_PEERCRED)
        ((struct ucred *)value)->uid = ((struct ucred *)value)->gid = connecting_uid;
    return r;
}

/* Only a helper may use NSS. */
MOCK(calloc);
MOCK(task_start);
pid_t __wrap_task_start(struct server *server, const struct task_kind *kind, const void *input, size_t input_size,
                        uint64_t timeout_ms)
{
    struct helper *helper = __real_calloc(1, sizeof(*helper) + kind->data_size);

    (void)timeout_ms;
    CHECK(helper);
    running = server;
    helper->kind = kind;
    if (input)
        memcpy(helper->data, input, input_size);
    users_forbid(false);
    helper->status = kind->work(server, helper->data, &helper->error);
    users_forbid(true);
    STAILQ_INSERT_TAIL(&helpers, helper, link);
    return INT_MAX;
}

/* The work is done at once, so nobody would empty a pipe that it fills. */
MOCK(task_start_with);
pid_t __wrap_task_start_with(struct server *server, const struct task_kind *kind, const void *input, size_t input_size,
                             uint64_t timeout_ms, int fd)
{
    CHECK(fcntl(fd, F_SETFL, O_NONBLOCK) == 0);
    return __wrap_task_start(server, kind, input, input_size, timeout_ms);
}

static struct helper *next_helper(void)
{
    struct helper *helper = STAILQ_FIRST(&helpers);

    if (helper)
        STAILQ_REMOVE_HEAD(&helpers, link);
    return helper;
}

void daemon_step(bool finish_helpers)
{
    for (unsigned round = 0; !running->stopping; round++) {
        CHECK(round < ROUNDS_MAX);
        event_base_loop(running->events, EVLOOP_NONBLOCK);
        AUTO_FREE struct helper *helper = finish_helpers && !running->stopping ? next_helper() : NULL;
        if (!helper)
            return;
        server_wake(running);
        helper->kind->done(running, helper->data, helper->status < 0 ? helper->error.text : NULL);
        server_settle(running);
    }
}

/* Before this, a daemon without memory exits and frees nothing. */
MOCK(config_load);
int __wrap_config_load(const char *path, bool required, struct config *config, struct error *error)
{
    allocations_spare(false);
    return __real_config_load(path, required, config, error);
}

MOCK(event_base_dispatch);
int __wrap_event_base_dispatch(struct event_base *events)
{
    (void)events;
    daemon_step(true);
    if (!running->stopping)
        conversation(running);
    for (struct helper *helper; (helper = next_helper());)
        free(helper);
    return 0;
}

void daemon_run(void (*converse)(const struct server *server))
{
    conversation = converse;
    users_forbid(false);
    allocations_spare(true);
    int status = server_run(&options);
    running = NULL;
    CHECK(status == 0 || allocation_has_failed());
}

void daemon_prepare(void)
{
    options.config_path = fuzz_path("gpuvalet.conf");
    options.socket_path = fuzz_path("socket");
    options.state_directory = options.history_directory = fuzz_path("state");
    options.root = fuzz_path("root");
    unsetenv("NOTIFY_SOCKET");
}

const char *daemon_state_directory(void)
{
    return options.state_directory;
}

static int remove_entry(const char *path, const struct stat *file, int type, struct FTW *place)
{
    (void)file, (void)type, (void)place;
    return remove(path);
}

void daemon_forget(void)
{
    CHECK(nftw(options.state_directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT);
}

int daemon_connect(uid_t uid)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    TEXT_FORMAT(address.sun_path, "%s", options.socket_path);
    CHECK(connection >= 0 && connect(connection, (struct sockaddr *)&address, sizeof(address)) == 0);
    connecting_uid = uid;
    daemon_step(false);
    return connection;
}

void daemon_send(int connection, Wire__Request *request)
{
    request->serial = 1;
    message_send(connection, &request->base, NULL);
}

void daemon_greet(int connection)
{
    Wire__Hello hello = WIRE__HELLO__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;

    hello.version = WIRE_VERSION;
    request.body_case = WIRE__REQUEST__BODY_HELLO;
    request.hello = &hello;
    daemon_send(connection, &request);
    daemon_step(false);
}

bool daemon_read(int connection)
{
    bool has_status = false;
    int r;

    do {
        struct arena arena = ARENA(REPLY_BYTES_MAX);
        struct frame_fds fds;
        void *reply;
        r = message_receive(connection, &wire__reply__descriptor, &arena, &reply, &fds, MSG_DONTWAIT);
        has_status |= r == 0 && ((Wire__Reply *)reply)->status;
        frame_fds_close(&fds);
        arena_free(&arena);
    } while (r == 0);
    CHECK(r == -EAGAIN || r == -ECONNRESET || allocation_has_failed());
    return has_status;
}

void daemon_check(void)
{
    Wire__StatusQuery query = WIRE__STATUS_QUERY__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;
    bool failed_earlier = allocation_has_failed();

    query.has_fresh = query.fresh = query.has_counters = query.counters = true;
    request.body_case = WIRE__REQUEST__BODY_STATUS;
    request.status = &query;
    daemon_step(true);
    AUTO_CLOSE int connection = daemon_connect(1003);
    daemon_greet(connection);
    daemon_send(connection, &request);
    daemon_step(true);
    /* One that fails for want of memory may stop, but not go on deaf. */
    CHECK(daemon_read(connection) || running->stopping || allocation_has_failed() != failed_earlier);
}
