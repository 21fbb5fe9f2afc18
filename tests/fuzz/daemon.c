#include "tests/fuzz/daemon.h"

#include "common/base/deadline.h"
#include "common/base/file.h"
#include "common/base/scope.h"
#include "daemon/daemon.h"
#include "daemon/host/holders/proc_scan.h"
#include "daemon/host/process/pidfd.h"
#include "daemon/host/process/pidref.h"
#include "daemon/host/process/spawn.h"
#include "daemon/tasks/common/task.h"
#include "proto/message.h"

#include <event2/event.h>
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
    ROUNDS_MAX = 10000,
    TASKS_MAX = 512
};

static struct options options = {.config_required = true};
static struct event_base *events; /* NULL until the daemon serves */
static bool stopped;
static void (*conversation)(void);
static uid_t connecting_uid;
static bool warned_of_damage;

/* The pipes of the tasks whose work is done, and which have yet to say so. */
static int reports[TASKS_MAX];
static size_t report_count;

/* Nothing may leave this process: it starts, signals and looks at no other, and writes nothing to the tree. */
MOCK(spawn_self);
pid_t __wrap_spawn_self(int cgroup, const char *const *arguments, const int *fds, size_t fd_count)
{
    (void)cgroup, (void)arguments, (void)fds, (void)fd_count;
    return -EAGAIN;
}

MOCK(close_in_child);
void __wrap_close_in_child(int cgroup, int *fds, size_t count)
{
    (void)cgroup;
    while (count)
        close(fds[--count]);
}

MOCK(process_signal);
int __wrap_process_signal(int pidfd, int signal)
{
    (void)pidfd, (void)signal;
    return -ESRCH;
}

/* Tasks wait for nothing. For their deadlines the time passes all the same, or they would spin until it had. */
static uint64_t skipped_ms;

MOCK(poll);
int __wrap_poll(struct pollfd *fds, nfds_t count, int timeout_ms)
{
    int ready = __real_poll(fds, count, 0);

    if (ready == 0 && timeout_ms > 0)
        skipped_ms += (uint64_t)timeout_ms;
    return ready;
}

MOCK(deadline_after);
uint64_t __wrap_deadline_after(uint64_t milliseconds)
{
    uint64_t deadline = __real_deadline_after(milliseconds);

    return deadline > DEADLINE_NEVER - skipped_ms ? DEADLINE_NEVER : deadline + skipped_ms;
}

MOCK(deadline_left);
int __wrap_deadline_left(uint64_t deadline)
{
    if (deadline == DEADLINE_NEVER)
        return -1;
    return deadline > skipped_ms ? __real_deadline_left(deadline - skipped_ms) : 0;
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

/* Only a task may use NSS. Its work is done at once, so nobody would empty a pipe that it fills. */
MOCK(task_spawn);
pid_t __wrap_task_spawn(const struct task_kind *kind, const struct host *host, struct task_page *page, int fd,
                        int report)
{
    CHECK(fd < 0 || fcntl(fd, F_SETFL, O_NONBLOCK) == 0);
    users_forbid(false);
    page->status = kind->work(host, task_page_input(kind, page), task_page_result(page), &page->error);
    skipped_ms = 0;
    users_forbid(true);
    CHECK(report_count < TASKS_MAX);
    if (events)
        reports[report_count++] = dup(report);
    else
        CHECK(write(report, "", 1) == 1);
    return INT_MAX;
}

/* Finishes the oldest. */
static bool finish_task(void)
{
    if (report_count == 0)
        return false;
    CHECK(write(reports[0], "", 1) == 1 && close(reports[0]) == 0);
    memmove(reports, reports + 1, --report_count * sizeof(*reports));
    return true;
}

void daemon_step(bool finish_tasks)
{
    for (unsigned round = 0; !stopped; round++) {
        CHECK(round < ROUNDS_MAX);
        event_base_loop(events, EVLOOP_NONBLOCK);
        stopped = event_base_got_break(events);
        if (!finish_tasks || !finish_task())
            return;
    }
}

bool daemon_has_stopped(void)
{
    return stopped;
}

MOCK(event_base_dispatch);
int __wrap_event_base_dispatch(struct event_base *base)
{
    events = base;
    stopped = false;
    daemon_step(true);
    if (!stopped)
        conversation();
    while (finish_task())
        continue;
    events = NULL;
    return 0;
}

void daemon_serve(void (*converse)(void))
{
    conversation = converse;
    users_forbid(false);
    CHECK(daemon_run(&options) == 0 || allocation_has_failed());
}

void daemon_prepare(void)
{
    options.config_path = fuzz_path("gpuvalet.conf");
    options.socket_path = fuzz_path("socket");
    options.state_directory = options.history_directory = fuzz_path("state");
    options.power_directory = fuzz_path("state/power");
    options.doorbell_directory = fuzz_path("state/doorbells");
    options.memory_directory = fuzz_path("state/memory");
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
        const Wire__Status *status = r == 0 ? ((Wire__Reply *)reply)->status : NULL;
        has_status |= status != NULL;
        for (size_t i = 0; status && i < status->n_warnings; i++)
            warned_of_damage |= strstr(status->warnings[i], "/state is damaged") != NULL;
        frame_fds_close(&fds);
        arena_free(&arena);
    } while (r == 0);
    CHECK(r == -EAGAIN || r == -ECONNRESET || allocation_has_failed());
    return has_status;
}

bool daemon_check(void)
{
    Wire__StatusQuery query = WIRE__STATUS_QUERY__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;
    bool failed_earlier = allocation_has_failed();

    query.has_fresh = query.fresh = query.has_counters = query.counters = true;
    request.body_case = WIRE__REQUEST__BODY_STATUS;
    request.status = &query;
    warned_of_damage = false;
    daemon_step(true);
    AUTO_CLOSE int connection = daemon_connect(1003);
    daemon_greet(connection);
    daemon_send(connection, &request);
    daemon_step(true);
    /* One that fails for want of memory may stop, but not go on deaf. */
    CHECK(daemon_read(connection) || stopped || allocation_has_failed() != failed_earlier);
    return warned_of_damage;
}
