#include "daemon/engine/core/task_runner.h"

#include "common/base/quantity.h"
#include "common/base/scope.h"
#include "daemon/host/process/pidfd.h"
#include "daemon/loop/log.h"

#include <assert.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sysexits.h>
#include <unistd.h>

enum {
    PAUSE_MS = 1000
};

static void task_free(struct task *task)
{
    LIST_REMOVE(task, link);
    timer_stop(&task->timer);
    loop_source_stop(&task->report);
    scope_close(&task->page_fd);
    if (!task->helper_is_idle || !idle_helpers_keep(task->engine, &task->helper)) {
        scope_close(&task->helper.socket);
        scope_close(&task->helper.pidfd);
        if (task->helper.page)
            task_page_free(task->kind, task->helper.page);
    }
    free(task);
}

struct task *task_new(struct engine *engine, const struct task_kind *kind, task_done *done, void *owner)
{
    struct task *task = malloc(sizeof(*task));

    if (task) {
        *task = (struct task){.fd = -1,
                              .engine = engine,
                              .kind = kind,
                              .done = done,
                              .owner = owner,
                              .helper = {.pidfd = -1, .socket = -1},
                              .page_fd = -1};
        LIST_INSERT_HEAD(&engine->tasks, task, link);
        if (!idle_helpers_take(engine, kind, &task->helper))
            task->helper.page = task_page_new(kind, &task->page_fd);
    }
    if (!task || !task->helper.page) {
        loop_fail(engine->loop, EX_OSERR, "out of memory");
        return NULL;
    }
    task->input = task_page_input(kind, task->helper.page);
    task->result = task_page_result(task->helper.page);
    return task;
}

/* Status shows the latest interruption until a task has run to its end. */
static void note_interruption(struct state *state, const char *text)
{
    if (strcmp(state->problems.tasks.text, text) == 0)
        return;
    if (text[0])
        log_message(LOG_WARNING, "%s", text);
    TEXT_FORMAT(state->problems.tasks.text, "%s", text);
    state->changed = true;
}

static void deliver(struct task *task)
{
    note_interruption(task->engine->state, task->interrupted ? task->error.text : "");
    task->done(task->owner, task);
    if (task->user) {
        task->user->tasks--;
        user_drop_if_unused(task->user);
    }
    task_free(task);
}

static void finish(struct task *task, const struct error *failure)
{
    struct task *follower = task->follower;

    assert(task->helper.page);
    timer_stop(&task->timer);
    loop_source_stop(&task->report);
    if (failure)
        task->error = *failure;
    log_debug("%s: %s", task->kind->what, failure ? task->error.text : "done");
    task->failure = failure ? task->error.text : NULL;
    task->helper.page->heard = !failure;
    task->finished = true;
    if (task->held_back)
        return;
    deliver(task);
    if (!follower)
        return;
    follower->held_back = false;
    if (follower->finished)
        deliver(follower);
}

void task_deliver_before(struct task *first, struct task *second)
{
    assert(!first->follower && !first->held_back && !second->follower && !second->held_back);
    first->follower = second;
    second->held_back = true;
}

static void on_pause_over(void *context)
{
    struct task *task = context;

    finish(task, &task->helper.page->error);
}

/* The reason is in the page. */
static void interrupt(struct task *task)
{
    task->interrupted = true;
    loop_source_stop(&task->report);
    timer_set_in(task->engine->loop, &task->timer, PAUSE_MS, on_pause_over, task);
}

static void on_timeout(void *context)
{
    struct task *task = context;
    struct error error;

    process_signal(task->helper.pidfd, SIGKILL);
    error_set(&error, -ETIMEDOUT, "%s did not finish within %s; the driver may be stuck, see `dmesg`", task->kind->what,
              duration_format(task->timeout_ms).text);
    finish(task, &error);
}

static void on_report(void *context)
{
    struct task *task = context;
    struct task_page *page = task->helper.page;
    char byte;

    if (read(task->helper.socket, &byte, 1) != 1) {
        error_set(&page->error, -ECHILD,
                  "the helper process for %s died; the host may be short of memory or processes, see `dmesg`",
                  task->kind->what);
        interrupt(task);
    } else if (page->status == -ENOMEM) {
        interrupt(task);
    } else {
        task->helper_is_idle = byte == HELPER_IDLE;
        finish(task, page->status < 0 ? &page->error : NULL);
    }
}

static int spawn_helper(struct task *task)
{
    const struct host *host = &task->engine->host;
    struct helper *helper = &task->helper;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    helper->socket = ends[0];

    AUTO_CLOSE int theirs = ends[1];
    pid_t pid = task_spawn(task->kind, host, helper->page, task->kind->program ? task->page_fd : task->fd, theirs);
    if (pid < 0)
        return pid;
    helper->pid = pid;
    helper->pidfd = process_open(pid); /* children are reaped only from the loop, so the pid is still this child's */
    helper->has_gate = host_has_gate(host);
    return 0;
}

static pid_t launch(struct task *task)
{
    struct loop *loop = task->engine->loop;
    int r = task->helper.pid ? task_hand_on(task->kind, task->helper.socket) : spawn_helper(task);

    if (r < 0)
        return r;
    loop_source_await(loop, &task->report, task->helper.socket, on_report, task);
    timer_set_in(loop, &task->timer, task->timeout_ms, on_timeout, task);
    return task->helper.pid;
}

pid_t task_start(struct task *task, uint64_t timeout_ms)
{
    task->timeout_ms = timeout_ms;
    if (task->user)
        task->user->tasks++;

    pid_t pid = launch(task);
    log_debug("%s: started as pid %d", task->kind->what, pid);
    if (pid < 0) {
        error_set(&task->helper.page->error, pid,
                  "cannot start a helper process for %s: %m. The host is short of processes or memory",
                  task->kind->what);
        interrupt(task);
    }
    return pid;
}

bool tasks_are_moving(const struct engine *engine, pid_t pid)
{
    const struct task *task;

    LIST_FOREACH(task, &engine->tasks, link)
        if (task->moved && task->moved == pid)
            return true;
    return false;
}

void tasks_abandon(struct engine *engine)
{
    for (struct task *task = LIST_FIRST(&engine->tasks), *next; task; task = next) {
        next = LIST_NEXT(task, link);
        process_signal(task->helper.pidfd, SIGKILL);
        task_free(task);
    }
    idle_helpers_close(engine);
}
