#include "client/kubelet/task.h"

#include "client/output/output.h"
#include "proto/arena.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    ANSWER_SECONDS = 20, /* the kubelet gives a device plugin 30, and a DRA driver 45 */
    RETRY_SECONDS = 3,
    TASKS_MAX = 256
};

struct task {
    LIST_ENTRY(task) link;
    struct tasks *tasks;
    const struct task_kind *kind;
    char *name;
    pid_t pid;           /* 0 between attempts */
    bool again;          /* once this attempt has ended */
    struct event *timer; /* for the waiting calls, or for the next attempt */
    struct task_result *result;
    struct error logged; /* so that a lasting failure is logged once */
};

static struct task *find(const struct tasks *tasks, const char *name)
{
    struct task *task;

    LIST_FOREACH(task, &tasks->running, link)
        if (strcmp(task->name, name) == 0)
            return task;
    return NULL;
}

static void task_free(struct task *task)
{
    if (task->pid)
        kill(task->pid, SIGKILL);
    LIST_REMOVE(task, link);
    task->tasks->count--;
    event_free(task->timer);
    munmap(task->result, sizeof(*task->result));
    free(task->name);
    free(task);
}

static const char *message_of(const struct task *task)
{
    const struct error *error = &task->result->error;

    return format("%.*s", (int)sizeof(error->text) - 1, error->text); /* the child may be writing it */
}

static void fail(struct task *task)
{
    const char *message = message_of(task);

    if (strcmp(message, task->logged.text) != 0)
        say("%s", message);
    TEXT_FORMAT(task->logged.text, "%s", message);
    if (!task->kind->reply) {
        evtimer_add(task->timer, &(struct timeval){.tv_sec = RETRY_SECONDS});
        return;
    }
    grpc_finish_all(task->tasks->server, task->name, GRPC_UNAVAILABLE, message);
    task_free(task);
}

static void succeed(struct task *task)
{
    struct arena arena = ARENA(SIZE_MAX);

    if (task->kind->reply) {
        grpc_send_all(task->tasks->server, task->name,
                      must(arena_unpack(&arena, task->kind->reply, task->result->reply, task->result->size)));
        grpc_finish_all(task->tasks->server, task->name, GRPC_OK, "");
    }
    if (task->kind->done)
        task->kind->done(task->tasks->context, task->result);
    arena_free(&arena);
    task_free(task);
}

static _Noreturn void run_child(const struct task *task, pid_t parent, const void *input)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(EXIT_FAILURE);
    (void)signal(SIGTERM, SIG_DFL);
    (void)signal(SIGINT, SIG_DFL);
    (void)signal(SIGCHLD, SIG_DFL);
    closefrom(STDERR_FILENO + 1);
    _exit(task->kind->work(task->tasks->context, input, task->result) < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}

static void spawn(struct task *task, const void *input)
{
    pid_t parent = getpid();

    error_set(&task->result->error, 0, "gpuvalet-kubelet has not finished '%.80s'", task->name);
    task->again = false;
    pid_t pid = fork();
    if (pid == 0)
        run_child(task, parent, input);
    if (pid > 0) {
        task->pid = pid;
        return;
    }
    error_set(&task->result->error, -errno, "cannot start a process for '%.80s': %m", task->name);
    fail(task);
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    struct task *task = context;

    (void)fd, (void)what;
    if (task->pid)
        grpc_finish_all(task->tasks->server, task->name, GRPC_UNAVAILABLE, message_of(task));
    else
        spawn(task, NULL);
}

static struct task *task_new(struct tasks *tasks, const char *name, const struct task_kind *kind)
{
    struct task *task = must(calloc(1, sizeof(*task)));
    void *shared = mmap(NULL, sizeof(*task->result), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    task->tasks = tasks;
    task->kind = kind;
    task->name = must(strdup(name));
    task->timer = must(evtimer_new(tasks->events, on_timer, task));
    task->result = must(shared == MAP_FAILED ? NULL : shared); // NOLINT(performance-no-int-to-ptr)
    LIST_INSERT_HEAD(&tasks->running, task, link);
    tasks->count++;
    return task;
}

void task_answer(struct tasks *tasks, struct grpc_call *call, const char *name, const struct task_kind *kind,
                 const void *input)
{
    struct task *task = find(tasks, name);

    if (!task && tasks->count >= TASKS_MAX) {
        grpc_fail(call, GRPC_RESOURCE_EXHAUSTED, format("%d requests are waiting already; try later", TASKS_MAX));
        return;
    }
    task = task ? task : task_new(tasks, name, kind);
    grpc_wait(call, name);
    if (!evtimer_pending(task->timer, NULL))
        evtimer_add(task->timer, &(struct timeval){.tv_sec = ANSWER_SECONDS});
    if (!task->pid)
        spawn(task, input);
}

void task_restart(struct tasks *tasks, const char *name, const struct task_kind *kind)
{
    struct task *earlier = find(tasks, name);

    if (earlier)
        task_free(earlier);
    spawn(task_new(tasks, name, kind), NULL);
}

void task_repeat(struct tasks *tasks, const char *name, const struct task_kind *kind)
{
    struct task *earlier = find(tasks, name);

    if (earlier && earlier->pid)
        earlier->again = true;
    else
        task_restart(tasks, name, kind);
}

void tasks_cancel(struct tasks *tasks, const char *verb, const char *word)
{
    for (struct task *task = LIST_FIRST(&tasks->running), *next; task; task = next) {
        next = LIST_NEXT(task, link);
        if (strncmp(task->name, verb, strlen(verb)) != 0 || !strstr(format("%s ", task->name), format(" %s ", word)))
            continue;
        grpc_finish_all(tasks->server, task->name, GRPC_UNAVAILABLE, format("a later request for %s came", word));
        task_free(task);
    }
}

static void finish(struct tasks *tasks, pid_t pid, int status)
{
    struct task *task;

    LIST_FOREACH(task, &tasks->running, link)
        if (task->pid == pid)
            break;
    if (!task)
        return; /* it was cancelled */
    task->pid = 0;
    if (WIFSIGNALED(status))
        error_set(&task->result->error, 0, "'%.80s' ended with signal %d", task->name, WTERMSIG(status));
    if (task->again)
        spawn(task, NULL);
    else if (status == 0)
        succeed(task);
    else
        fail(task);
}

static void on_child_exit(evutil_socket_t number, short what, void *tasks)
{
    int status;

    (void)number, (void)what;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
        finish(tasks, pid, status);
}

void tasks_open(struct tasks *tasks, struct event_base *events, struct grpc_server *server, void *context)
{
    *tasks = (struct tasks){.events = events, .server = server, .context = context};
    tasks->child_exit = must(evsignal_new(events, SIGCHLD, on_child_exit, tasks));
    evsignal_add(tasks->child_exit, NULL);
}

void tasks_close(struct tasks *tasks)
{
    for (struct task *task = LIST_FIRST(&tasks->running), *next; task; task = next) {
        next = LIST_NEXT(task, link);
        task_free(task);
    }
    event_free(tasks->child_exit);
}

int task_set_reply(struct task_result *result, const ProtobufCMessage *reply)
{
    if (protobuf_c_message_get_packed_size(reply) > sizeof(result->reply))
        return error_set(&result->error, -EMSGSIZE, "the reply is over the limit of 1 MiB: ask for less at once");
    result->size = protobuf_c_message_pack(reply, result->reply);
    return 0;
}
