#include "daemon/engine/core/task_runner.h"

#include "common/base/quantity.h"
#include "common/base/scope.h"
#include "daemon/api/status.h"
#include "daemon/host/process/spawn.h"
#include "daemon/loop/log.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdalign.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sysexits.h>

enum {
    PAUSE_SECONDS = 1
};

struct shared {
    int status;
    struct error error;
    bool heard; /* the daemon has taken the report */
    alignas(max_align_t) unsigned char data[];
};

struct task {
    struct server *server;
    const struct task_kind *kind;
    struct shared *shared;
    uint64_t timeout_ms;
    int pidfd, report;
    struct event finished;
    LIST_ENTRY(task) link;
};

static size_t shared_size(const struct task_kind *kind)
{
    return sizeof(struct shared) + kind->data_size;
}

static void task_free(struct task *task)
{
    LIST_REMOVE(task, link);
    event_del(&task->finished);
    scope_close(&task->report);
    scope_close(&task->pidfd);
    munmap(task->shared, shared_size(task->kind));
    free(task);
}

/* One that the daemon died without knowing of would hold on to what the next daemon needs. */
static bool is_heard(const struct shared *shared, int report)
{
    struct pollfd closed = {.fd = report};

    while (poll(&closed, 1, -1) < 0 && errno == EINTR)
        continue;
    return shared->heard;
}

static _Noreturn void run_helper(const struct task *task, pid_t parent, int report)
{
    const struct task_kind *kind = task->kind;
    struct shared *shared = task->shared;

    /* The next daemon does the work again, and must not race with this one's helpers. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "gpuvalet-helper");
    if (getppid() != parent)
        _exit(1);
    shared->status = kind->work(task->server, shared->data, &shared->error);
    bool stays = kind->stay && shared->status >= 0;
    if (stays) {
        prctl(PR_SET_PDEATHSIG, 0);
        (void)signal(SIGPIPE, SIG_IGN);
    }
    bool reported = write(report, "", 1) == 1;
    if (stays && is_heard(shared, report)) {
        close(report);
        kind->stay(task->server, shared->data);
    }
    _exit(!reported);
}

static void note_interruption(struct server *server, const char *text)
{
    if (strcmp(server->interruption.text, text) == 0)
        return;
    if (text[0])
        log_message(LOG_WARNING, "%s", text);
    TEXT_FORMAT(server->interruption.text, "%s", text);
    status_changed(server);
}

static void on_pause_over(evutil_socket_t fd, short what, void *argument)
{
    struct task *task = argument;
    struct server *server = task->server;

    (void)fd;
    (void)what;
    server_wake(server);
    note_interruption(server, task->shared->error.text);
    task->kind->done(server, task->shared->data, server->interruption.text);
    task_free(task);
    server_settle(server);
}

/* The reason is in `shared`. */
static void pause_after_interruption(struct task *task)
{
    evtimer_assign(&task->finished, task->server->events, on_pause_over, task);
    evtimer_add(&task->finished, &(struct timeval){.tv_sec = PAUSE_SECONDS});
}

static void on_finished(evutil_socket_t fd, short what, void *argument)
{
    struct task *task = argument;
    struct server *server = task->server;
    struct error error;
    char byte;
    int r = 0;

    server_wake(server);
    if (!(what & EV_READ)) {
        process_signal(task->pidfd, SIGKILL);
        r = error_set(&error, -ETIMEDOUT, "%s did not finish within %s; the driver may be stuck, see `dmesg`",
                      task->kind->what, duration_format(task->timeout_ms).text);
    } else if (read(fd, &byte, 1) != 1) {
        error_set(&task->shared->error, -ECHILD,
                  "the helper process for %s died; the host may be short of memory or processes, see `dmesg`",
                  task->kind->what);
        pause_after_interruption(task);
        return;
    } else if (task->shared->status == -ENOMEM) {
        pause_after_interruption(task);
        return;
    } else if (task->shared->status < 0) {
        r = error_set(&error, task->shared->status, "%s", task->shared->error.text);
    }
    task->shared->heard = r == 0;
    note_interruption(server, "");
    task->kind->done(server, task->shared->data, r < 0 ? error.text : NULL);
    task_free(task);
    server_settle(server);
}

static pid_t launch(struct task *task, int fd)
{
    struct server *server = task->server;
    const struct gate *gate = &server->gate;
    pid_t parent = getpid();
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return -errno;
    AUTO_CLOSE int reader = ends[0];
    AUTO_CLOSE int writer = ends[1];
    const int keep[] = {writer,      server->cgroup_root, server->helpers_cgroup, gate->settings,
                        gate->nodes, gate->rights,        gate->openers,          fd};
    pid_t pid = spawn(server->tasks_cgroup, keep, COUNT_OF(keep));
    if (pid == 0)
        run_helper(task, parent, writer);
    if (pid < 0)
        return pid;
    scope_close(&writer);
    task->pidfd = process_open(pid); /* children are reaped only from the loop, so the pid is still this one's */
    task->report = fd_take(&reader);
    event_assign(&task->finished, server->events, task->report, EV_READ, on_finished, task);
    struct timeval timeout = {(time_t)(task->timeout_ms / 1000), (suseconds_t)(task->timeout_ms % 1000 * 1000)};
    event_add(&task->finished, task->timeout_ms == NEVER ? NULL : &timeout);
    return pid;
}

pid_t task_start_with(struct server *server, const struct task_kind *kind, const void *input, size_t input_size,
                      uint64_t timeout_ms, int fd)
{
    struct shared *shared = mmap(NULL, shared_size(kind), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct task *task = shared == MAP_FAILED ? NULL : malloc(sizeof(*task));

    if (!task) {
        /* Nothing is lost: the next daemon takes up the stored state. */
        server_fail(server, EX_OSERR, "out of memory");
        return -ENOMEM;
    }
    *task = (struct task){
        .server = server, .kind = kind, .shared = shared, .timeout_ms = timeout_ms, .pidfd = -1, .report = -1};
    LIST_INSERT_HEAD(&server->tasks, task, link);
    if (input)
        memcpy(shared->data, input, input_size);
    pid_t pid = launch(task, fd);
    if (pid < 0) {
        error_set(&shared->error, pid,
                  "cannot start a helper process for %s: %m. The host is short of processes or memory", kind->what);
        pause_after_interruption(task);
    }
    /* Or each later helper would map it too, and many at once would cost their number squared. */
    (void)madvise(shared, shared_size(kind), MADV_DONTFORK);
    return pid;
}

pid_t task_start(struct server *server, const struct task_kind *kind, const void *input, size_t input_size,
                 uint64_t timeout_ms)
{
    return task_start_with(server, kind, input, input_size, timeout_ms, -1);
}

void tasks_abandon(struct server *server)
{
    for (struct task *task = LIST_FIRST(&server->tasks), *next; task; task = next) {
        next = LIST_NEXT(task, link);
        process_signal(task->pidfd, SIGKILL);
        task_free(task);
    }
}
