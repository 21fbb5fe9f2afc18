#include "daemon/worker/server/monitor.h"

#include "common/base/clock.h"
#include "daemon/worker/server/dependencies.h"
#include "daemon/worker/server/scratch.h"
#include "daemon/worker/server/timeslice.h"
#include "proto/worker_start.h"

#include <errno.h>

int monitor_set_hang_limit(struct client *client, uint64_t limit_ms, struct error *error)
{
    struct client_queue *queue;

    if (limit_ms == 0)
        return error_set(error, -EINVAL, "the hang limit must be at least 1 ms");
    client->watchdog.limit_ms = limit_ms;
    LIST_FOREACH(queue, &client->queues, link)
        queue->progress.had_work = false;
    return 0;
}

/* The queues leave the hardware before the client is told, so that they hold up no other tenant and write nothing after
 * the client has seen the failure. */
static int stop_after_hang(struct client *client, struct error *error)
{
    struct client_queue *queue;
    int r = 0;

    client->hung = true;
    for (size_t i = 0; i < client->kfd.gpu_count && r == 0; i++)
        r = client_set_running(client, &client->kfd.gpus[i], false, error);
    LIST_FOREACH(queue, &client->queues, link)
        notifier_fail(&queue->notifier, -EDEADLK, &client->hang);
    return r;
}

/* A queue that waits for another has not hung: if the other stands still, that one has. */
static void attend_to(struct client *client, struct client_queue *queue, int *timeout_ms)
{
    struct error cause;
    int r = client_supply_scratch(client, queue, &cause);

    if (r == 0)
        r = client_check_dependencies(client, queue, timeout_ms, &cause);
    if (r > 0)
        queue->progress.had_work = false;
    if (r < 0)
        notifier_fail(&queue->notifier, r, &cause);
}

static int check_queues(struct client *client, int *timeout_ms, struct error *error)
{
    uint64_t now_ms = monotonic_ms();
    struct client_queue *queue;

    LIST_FOREACH(queue, &client->queues, link) {
        if (!atomic_load(&queue->notifier.failed))
            attend_to(client, queue, timeout_ms);
        bool failed = atomic_load(&queue->notifier.failed);
        bool halts = failed && !queue->halted;
        /* A fault is announced to all of a process's queues, but kfd_dqm_evict_pasid stops only those on its GPU. */
        int r = halts ? client_queue_halt(queue, error) : 0;
        /* During a reset the driver refuses to pause a queue, having stopped it itself. That is harmless unless the GPU
         * is time-sliced, where the next tenant needs a confirmed pause. After EACCES, the other tenants' queues stand
         * still until this process exits. */
        if (r == -EACCES || (r < 0 && client->timeslice.enabled))
            return r;
        /* Queues earlier in the list may be waiting for this one. */
        if (halts)
            *timeout_ms = 0;
        if (!failed && !client->timeslice.paused &&
            watchdog_check(&client->watchdog, &queue->progress, &queue->queue, now_ms, timeout_ms, &client->hang) < 0)
            return stop_after_hang(client, error);
    }
    return 0;
}

int monitor_until_request(struct client *client, int socket, struct error *error)
{
    for (;;) {
        int timeout_ms = -1;
        int r = client->timeslice.enabled ? timeslice_update(client, &timeout_ms, error) : 0;

        if (r == 0)
            r = check_queues(client, &timeout_ms, error);
        if (r < 0)
            return r;
        r = watchdog_sleep(&client->watchdog, client->timeslice.request_waits ? -1 : socket,
                           client->timeslice.enabled ? TIMESLICE_COMMANDS_FD : -1, timeout_ms);
        if (r < 0)
            return error_set(error, r, "cannot wait for a request: %m");
        if (r > 0 && timeslice_admit_request(client))
            return 0;
    }
}
