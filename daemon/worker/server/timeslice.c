/* Time slicing: the worker pauses its client's queues on the daemon's orders, and says whether they have work. */
#include "common/base/clock.h"
#include "common/base/spin.h"
#include "daemon/worker/server/client.h"

#include <fcntl.h>
#include <unistd.h>

enum {
    IDLE_AFTER_MS = 200, /* a program that computes on the CPU between kernels keeps its slice */
    LOOK_EVERY_MS = 50,
    REQUESTS_WHILE_PAUSED = 16,
};

void session_pace_open(struct session *session)
{
    session->pace.paced = session->pace.paused = fcntl(TIMESLICE_COMMANDS_FD, F_GETFD) >= 0;
}

/* A sliced lease has one GPU. */
static int obey(struct session *session, bool run, struct error *error)
{
    struct session_pace *pace = &session->pace;
    int r = 0;

    if (run != pace->paused)
        return 0;
    pace->paused = pace->request_waits = false;
    pace->requests = 0;
    if (!session->hung)
        r = session_set_running(session, &session->kfd.gpus[0], run, error);
    pace->paused = !run;
    return r;
}

static bool has_work(struct session *session)
{
    struct client_queue *queue;
    uint64_t position = 0;
    bool found = false;

    LIST_FOREACH(queue, &session->queues, link) {
        struct queue_sample sample = queue_take_sample(&queue->queue);
        position += sample.read + sample.completed;
        if (queue->halted ||
            !(sample.has_work || (queue->queue.aql.pointers && !aql_ends_in_ticket(&queue->queue.aql))))
            continue;
        atomic_store(&queue->progress.watched, true);
        found = true;
    }
    found |= position != session->pace.position && !session->pace.paused;
    session->pace.position = position;
    return found && !session->hung;
}

static bool is_busy(struct session *session)
{
    struct session_pace *pace = &session->pace;
    uint64_t now_ms = monotonic_ns() / 1000000;
    struct client_queue *queue;

    if (has_work(session) || pace->request_waits) {
        pace->worked_at_ms = now_ms;
        return true;
    }
    if (!pace->paused && now_ms - pace->worked_at_ms < IDLE_AFTER_MS)
        return true;
    /* Before the second look: either that shows the work of a ring, or the ring wakes us. */
    LIST_FOREACH(queue, &session->queues, link)
        atomic_store(&queue->progress.watched, false);
    return has_work(session);
}

/* A request may make a queue, which on an Instinct GPU preempts whoever has the slice. So only a few are free. */
bool session_pace_admit(struct session *session)
{
    struct session_pace *pace = &session->pace;

    if (!pace->paused)
        pace->worked_at_ms = monotonic_ns() / 1000000;
    pace->request_waits = pace->paused && pace->requests++ >= REQUESTS_WHILE_PAUSED;
    return !pace->request_waits;
}

int session_pace_look(struct session *session, int *timeout_ms, struct error *error)
{
    struct session_pace *pace = &session->pace;
    struct timeslice_report report = pace->report;
    struct timeslice_command order = {report.obeyed, !pace->paused};

    for (struct timeslice_command next; read(TIMESLICE_COMMANDS_FD, &next, sizeof(next)) == sizeof(next);)
        order = next;
    int r = obey(session, order.run, error);
    if (r < 0)
        return r;
    report = (struct timeslice_report){order.serial, is_busy(session)};
    if (report.busy && !pace->paused)
        *timeout_ms = LOOK_EVERY_MS;
    /* The pipe fills only while the daemon is away, and the next one asks anew. */
    if ((report.obeyed != pace->report.obeyed || report.busy != pace->report.busy) &&
        write(TIMESLICE_REPORTS_FD, &report, sizeof(report)) == sizeof(report))
        pace->report = report;
    return 0;
}
