#include "daemon/engine/machine/history_trim.h"

#include "daemon/engine/core/task_runner.h"
#include "daemon/loop/log.h"
#include "daemon/tasks/disk/history_tasks.h"

#include <errno.h>
#include <stdlib.h>

struct history_trim {
    bool running;
    uint64_t max_bytes; /* as last configured */
};

static void on_trimmed(void *owner, const struct task *task)
{
    struct history_trim *trim = owner;

    trim->running = false;
    if (task->failure)
        log_message(LOG_ERR, "%s. It is tried again when the next file is full", task->failure);
}

void history_trim_if_due(struct engine *engine)
{
    struct history_trim *trim = engine->history_trim;
    struct history_feed *feed = &engine->reporter->history;
    uint64_t max_bytes = engine->state->config.history_bytes;

    if (trim->running || !feed->loop)
        return;

    bool due = feed->rotated || max_bytes < trim->max_bytes;
    struct task *task = due ? task_new(engine, &history_trim_task, on_trimmed, trim) : NULL;
    trim->max_bytes = max_bytes;
    if (!task)
        return;
    *(uint64_t *)task->input = max_bytes;
    feed->rotated = false;
    trim->running = true;
    task_start(task, NEVER);
}

int history_trim_open(struct engine *engine)
{
    engine->history_trim = calloc(1, sizeof(*engine->history_trim));
    return engine->history_trim ? 0 : -ENOMEM;
}

void history_trim_close(struct engine *engine)
{
    free(engine->history_trim);
}
