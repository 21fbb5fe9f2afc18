#include "daemon/engine/core/idle_helpers.h"

#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    IDLE_MAX = 4 /* each keeps a copy of the daemon's memory */
};

struct idle_helpers {
    struct helper list[IDLE_MAX];
    size_t count;
};

/* It exits when its socket closes. */
static void dismiss(const struct helper *helper)
{
    close(helper->socket);
    close(helper->pidfd);
    task_page_free(&(struct task_kind){.shares_helper = true}, helper->page);
}

bool idle_helpers_take(struct engine *engine, const struct task_kind *kind, struct helper *helper)
{
    struct idle_helpers *idle = engine->idle_helpers;

    while (kind->shares_helper && idle && idle->count > 0) {
        const struct helper *last = &idle->list[--idle->count];
        bool has_died = poll(&(struct pollfd){.fd = last->socket, .events = POLLIN}, 1, 0) != 0;

        if (!has_died && last->has_gate == host_has_gate(&engine->host)) {
            *helper = *last;
            return true;
        }
        dismiss(last);
    }
    return false;
}

bool idle_helpers_keep(struct engine *engine, const struct helper *helper)
{
    if (!engine->idle_helpers)
        engine->idle_helpers = calloc(1, sizeof(*engine->idle_helpers));

    struct idle_helpers *idle = engine->idle_helpers;
    if (!idle || idle->count == IDLE_MAX || !task_page_clear(helper->page))
        return false;
    idle->list[idle->count++] = *helper;
    return true;
}

void idle_helpers_close(struct engine *engine)
{
    for (size_t i = 0; engine->idle_helpers && i < engine->idle_helpers->count; i++)
        dismiss(&engine->idle_helpers->list[i]);
    free(engine->idle_helpers);
    engine->idle_helpers = NULL;
}
