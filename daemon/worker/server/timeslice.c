#include "daemon/worker/server/timeslice.h"

#include "common/base/clock.h"
#include "proto/worker_start.h"

#include <unistd.h>

enum {
    IDLE_AFTER_MS = 200, /* a program that computes on the CPU between kernels keeps its slice */
    CHECK_EVERY_MS = 50,
    REQUESTS_WHILE_PAUSED = 16,
};

/* A sliced lease has one GPU. */
static int apply_command(struct client *client, bool run, struct error *error)
{
    struct client_timeslice *timeslice = &client->timeslice;
    int r = 0;

    if (run != timeslice->paused)
        return 0;
    timeslice->paused = timeslice->request_waits = false;
    timeslice->requests = 0;
    if (!client->hung)
        r = client_set_running(client, &client->kfd.gpus[0], run, error);
    timeslice->paused = !run;
    return r;
}

static bool has_work(struct client *client)
{
    struct client_queue *queue;
    uint64_t position = 0;
    bool found = false;

    LIST_FOREACH(queue, &client->queues, link) {
        struct queue_sample sample = queue_take_sample(&queue->queue);
        position += sample.read + sample.completed;
        if (queue->halted ||
            !(sample.has_work || (queue->queue.aql.pointers && !aql_ends_in_ticket(&queue->queue.aql))))
            continue;
        atomic_store(&queue->progress.watched, true);
        found = true;
    }
    found |= position != client->timeslice.position && !client->timeslice.paused;
    client->timeslice.position = position;
    return found && !client->hung;
}

static bool is_busy(struct client *client)
{
    struct client_timeslice *timeslice = &client->timeslice;
    uint64_t now_ms = monotonic_ms();
    struct client_queue *queue;

    if (has_work(client) || timeslice->request_waits) {
        timeslice->worked_at_ms = now_ms;
        return true;
    }
    if (!timeslice->paused && now_ms - timeslice->worked_at_ms < IDLE_AFTER_MS)
        return true;
    /* Cleared before the second check, so that a concurrent ring either shows in that check or wakes this thread. */
    LIST_FOREACH(queue, &client->queues, link)
        atomic_store(&queue->progress.watched, false);
    return has_work(client);
}

/* A request may create a queue, which on an Instinct GPU preempts whoever has the slice. So a paused client is served
 * only a few requests. */
bool timeslice_admit_request(struct client *client)
{
    struct client_timeslice *timeslice = &client->timeslice;

    if (!timeslice->paused)
        timeslice->worked_at_ms = monotonic_ms();
    timeslice->request_waits = timeslice->paused && timeslice->requests++ >= REQUESTS_WHILE_PAUSED;
    return !timeslice->request_waits;
}

int timeslice_update(struct client *client, int *timeout_ms, struct error *error)
{
    struct client_timeslice *timeslice = &client->timeslice;
    struct timeslice_report report = timeslice->report;
    struct timeslice_command command = {report.obeyed, !timeslice->paused};

    for (struct timeslice_command next; read(TIMESLICE_COMMANDS_FD, &next, sizeof(next)) == sizeof(next);)
        command = next;
    int r = apply_command(client, command.run, error);
    if (r < 0)
        return r;
    report = (struct timeslice_report){command.serial, is_busy(client)};
    if (report.busy && !timeslice->paused)
        *timeout_ms = CHECK_EVERY_MS;
    /* The pipe fills only while the daemon is down, and the next daemon sends a new command. */
    if ((report.obeyed != timeslice->report.obeyed || report.busy != timeslice->report.busy) &&
        write(TIMESLICE_REPORTS_FD, &report, sizeof(report)) == sizeof(report))
        timeslice->report = report;
    return 0;
}
