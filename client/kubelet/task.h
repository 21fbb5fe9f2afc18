/* Work that can block runs in a forked child, so that the event loop only serves the kubelet. A task has a name, such
 * as "prepare UID", and one of each name runs at a time. A task may be killed at any step, and dies with the plugin. */
#pragma once

#include "client/kubelet/grpc.h"

#include <sys/queue.h>

enum {
    TASK_REPLY_MAX = 1 << 20
};

/* Shared with the parent. */
struct task_result {
    struct error error; /* why it failed or, while it runs, what it waits for */
    size_t size;
    uint8_t reply[TASK_REPLY_MAX];
};

struct task_kind {
    /* Returns 0 or a negative errno. `input` is the child's copy of what task_start() was given. */
    int (*work)(void *context, const void *input, struct task_result *result);
    const ProtobufCMessageDescriptor *reply; /* NULL if no call waits for it */
    /* May be NULL. It runs in the parent, once work that was not asked for again meanwhile has succeeded. */
    void (*done)(void *context, const struct task_result *result);
};

struct tasks {
    struct event_base *events;
    struct grpc_server *server;
    void *context;
    struct event *child_exit;
    LIST_HEAD(, task) running;
    size_t count;
};

void tasks_open(struct tasks *tasks, struct event_base *events, struct grpc_server *server, void *context);
void tasks_close(struct tasks *tasks);

/* Answers the call with the task's reply. A task that takes too long for the kubelet goes on, while the call fails with
 * what the task waits for. The kubelet then calls again, and that call joins the same task. */
void task_answer(struct tasks *tasks, struct grpc_call *call, const char *name, const struct task_kind *kind,
                 const void *input);

/* For work in the background. It replaces the task of that name, and starts again after a pause if it fails. */
void task_restart(struct tasks *tasks, const char *name, const struct task_kind *kind);

/* Likewise, for work that must not be cut short: a running task of that name ends first. */
void task_repeat(struct tasks *tasks, const char *name, const struct task_kind *kind);

/* Kills the tasks whose names begin with the verb and have the word. */
void tasks_cancel(struct tasks *tasks, const char *verb, const char *word);

/* In the child. */
int task_set_reply(struct task_result *result, const ProtobufCMessage *reply);
