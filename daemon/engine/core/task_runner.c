#include "daemon/engine/core/task_runner.h"

#include "common/base/quantity.h"
#include "common/base/scope.h"
#include "daemon/host/process/pidfd.h"
#include "daemon/loop/log.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>
#include <unistd.h>

enum {
    PAUSE_MS = 1000
};

static void task_free(struct task *task)
{
    LIST_REMOVE(task, link);
    timer_stop(&task->timer);
    fd_watch_stop(&task->report);
    scope_close(&task->pidfd);
    scope_close(&task->page_fd);
    if (task->page)
        task_page_free(task->kind, task->page);
    free(task);
}

struct task *task_new(struct engine *engine, const struct task_kind *kind, task_done *done, void *owner)
{
    struct task *task = malloc(sizeof(*task));

    if (task) {
        *task = (struct task){.fd = -1, .engine = engine, .kind = kind, .done = done, .owner = owner, .pidfd = -1};
        LIST_INSERT_HEAD(&engine->tasks, task, link);
        task->page = task_page_new(kind, &task->page_fd);
    }
    if (!task || !task->page) {
        loop_fail(engine->loop, EX_OSERR, "out of memory");
        return NULL;
    }
    task->input = task_page_input(kind, task->page);
    task->result = task_page_result(task->page);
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

static void finish(struct task *task, const struct error *failure)
{
    struct error copy = failure ? *failure : (struct error){0};

    assert(task->page);
    log_debug("%s: %s", task->kind->what, failure ? copy.text : "done");
    task->failure = failure ? copy.text : NULL;
    task->page->heard = !failure;
    note_interruption(task->engine->state, task->interrupted ? copy.text : "");
    task->done(task->owner, task);
    if (task->user) {
        task->user->tasks--;
        user_drop_if_unused(task->user);
    }
    task_free(task);
}

static void on_pause_over(void *context)
{
    struct task *task = context;

    finish(task, &task->page->error);
}

/* The reason is in the page. */
static void interrupt(struct task *task)
{
    task->interrupted = true;
    fd_watch_stop(&task->report);
    timer_set_in(task->engine->loop, &task->timer, PAUSE_MS, on_pause_over, task);
}

static void on_timeout(void *context)
{
    struct task *task = context;
    struct error error;

    process_signal(task->pidfd, SIGKILL);
    error_set(&error, -ETIMEDOUT, "%s did not finish within %s; the driver may be stuck, see `dmesg`", task->kind->what,
              duration_format(task->timeout_ms).text);
    finish(task, &error);
}

static void on_report(void *context)
{
    struct task *task = context;
    struct task_page *page = task->page;
    char byte;

    if (read(fd_watch_fd(&task->report), &byte, 1) != 1) {
        error_set(&page->error, -ECHILD,
                  "the helper process for %s died; the host may be short of memory or processes, see `dmesg`",
                  task->kind->what);
        interrupt(task);
    } else if (page->status == -ENOMEM) {
        interrupt(task);
    } else {
        finish(task, page->status < 0 ? &page->error : NULL);
    }
}

static pid_t launch(struct task *task)
{
    struct loop *loop = task->engine->loop;
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return -errno;

    AUTO_CLOSE int reader = ends[0];
    AUTO_CLOSE int writer = ends[1];
    pid_t pid =
        task_spawn(task->kind, &task->engine->host, task->page, task->kind->program ? task->page_fd : task->fd, writer);
    if (pid < 0)
        return pid;
    task->pidfd = process_open(pid); /* children are reaped only from the loop, so the pid is still this child's */
    fd_watch_start(loop, &task->report, fd_take(&reader), on_report, task);
    timer_set_in(loop, &task->timer, task->timeout_ms, on_timeout, task);
    return pid;
}

pid_t task_start(struct task *task, uint64_t timeout_ms)
{
    task->timeout_ms = timeout_ms;
    if (task->user)
        task->user->tasks++;

    pid_t pid = launch(task);
    log_debug("%s: started as pid %d", task->kind->what, pid);
    if (pid < 0) {
        error_set(&task->page->error, pid,
                  "cannot start a helper process for %s: %m. The host is short of processes or memory",
                  task->kind->what);
        interrupt(task);
    }
    return pid;
}

void tasks_abandon(struct engine *engine)
{
    for (struct task *task = LIST_FIRST(&engine->tasks), *next; task; task = next) {
        next = LIST_NEXT(task, link);
        process_signal(task->pidfd, SIGKILL);
        task_free(task);
    }
}
