/* Between requests the worker watches its client's queues, and stops them all when one hangs. */
#include "common/base/clock.h"
#include "common/base/spin.h"
#include "daemon/worker/server/client.h"

#include <errno.h>

int session_set_hang_limit(struct session *session, uint64_t limit_ms, struct error *error)
{
    struct client_queue *queue;

    if (limit_ms == 0)
        return error_set(error, -EINVAL, "the hang limit must be at least 1 ms");
    session->watchdog.limit_ms = limit_ms;
    LIST_FOREACH(queue, &session->queues, link)
        queue->progress.had_work = false;
    return 0;
}

/* Off the hardware first, so that they hold up no other tenant and write nothing once the client has heard. */
static int stop_after_hang(struct session *session, struct error *error)
{
    struct client_queue *queue;
    int r = 0;

    session->hung = true;
    for (size_t i = 0; i < session->kfd.gpu_count && r == 0; i++)
        r = session_set_running(session, &session->kfd.gpus[i], false, error);
    LIST_FOREACH(queue, &session->queues, link)
        notifier_fail(&queue->notifier, -EDEADLK, &session->hang);
    return r;
}

static int look(struct session *session, int *timeout_ms, struct error *error)
{
    uint64_t now_ms = monotonic_ns() / 1000000;
    struct client_queue *queue;

    LIST_FOREACH(queue, &session->queues, link) {
        bool failed = atomic_load(&queue->notifier.failed);
        /* A fault is announced to all of a process's queues, but kfd_dqm_evict_pasid stops only those on its GPU. */
        int r = failed && !queue->halted ? client_queue_halt(queue, error) : 0;
        /* During a reset the driver refuses, and has stopped the queue itself; a neighbour needs more proof. After
         * EACCES the other tenants' queues stand still until we exit. */
        if (r == -EACCES || (r < 0 && session->pace.paced))
            return r;
        if (!failed && !session->pace.paused &&
            watchdog_look(&session->watchdog, &queue->progress, &queue->queue, now_ms, timeout_ms, &session->hang) < 0)
            return stop_after_hang(session, error);
    }
    return 0;
}

int session_watch(struct session *session, int socket, struct error *error)
{
    for (;;) {
        int timeout_ms = -1;
        int r = session->pace.paced ? session_pace_look(session, &timeout_ms, error) : 0;

        if (r == 0)
            r = look(session, &timeout_ms, error);
        if (r < 0)
            return r;
        r = watchdog_sleep(&session->watchdog, session->pace.request_waits ? -1 : socket,
                           session->pace.paced ? TIMESLICE_COMMANDS_FD : -1, timeout_ms);
        if (r < 0)
            return error_set(error, r, "cannot wait for a request: %m");
        if (r > 0 && session_pace_admit(session))
            return 0;
    }
}
