#include "daemon/engine/core/leases.h"

#include "daemon/engine/core/name_service.h"
#include "daemon/engine/core/notify_command.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/host/gate/job_marks.h"
#include "daemon/host/process/exit_status.h"
#include "daemon/host/process/pidref.h"
#include "daemon/loop/log.h"
#include "daemon/report/audit.h"
#include "daemon/state/records.h"
#include "daemon/tasks/users/terminals.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    TERMINALS_TIMEOUT_MS = 10000
};

void lease_note_exit(struct lease *lease, int status)
{
    if (status < 0 || lease->exit_status >= 0 || !lease->model.was_active)
        return;
    lease->exit_status = status;
    if (lease->model.state >= LEASE_ENDING)
        audit_exit(lease->engine->reporter, lease);
}

void lease_look_for_exit(struct lease *lease)
{
    if (lease_kind_of(lease)->kills != KILL_CGROUP || lease->exit_status >= 0)
        return;

    int status = job_exit_status(&lease->engine->host.gate, lease->cgroup_id);
    if (status < 0) /* there is no gate, or the job is older than its marks */
        status = process_exit_status(lease->client.pidref.pid, fd_watch_fd(&lease->client.pidfd));
    lease_note_exit(lease, status);
}

static void on_process_exit(void *context)
{
    struct lease *lease = context;
    struct policy *policy = lease->engine->policy;
    bool socket_lost = lease->socket_lost;

    /* A worker also leaves when its client does. */
    if (pid_watch_has_exited(&lease->client)) {
        lease_look_for_exit(lease);
        policy_end(policy, &lease->model, END_EXITED, "its process exited");
        return;
    }
    /* After a restart of the daemon the client asks again for its new worker. */
    if (lease->restarting_worker && lease->worker_socket < 0)
        return;
    /* A worker leaves when a daemon dies with the client's end of its socket, and is then replaced. */
    lease->socket_lost = false;
    if (!socket_lost || !policy_reopen(policy, &lease->model))
        policy_end(policy, &lease->model, END_WORKER_LOST, "its worker process ended");
}

bool lease_is_stoppable(const struct lease *lease)
{
    return lease->client.pidref.pid != 0 && !lease_is_external(&lease->model);
}

void lease_watch_client(struct lease *lease)
{
    pid_watch_start(lease->engine->loop, &lease->client, on_process_exit, lease);
}

void lease_watch_worker(struct lease *lease)
{
    pid_watch_start(lease->engine->loop, &lease->worker, on_process_exit, lease);
}

bool lease_watch_caller(struct engine *engine, struct lease *lease, pid_t pid, int pidfd)
{
    if (pidref_make(pid, pidfd, &lease->client.pidref) < 0)
        return false;
    pid_watch_start_with(engine->loop, &lease->client, fcntl(pidfd, F_DUPFD_CLOEXEC, 0), on_process_exit, lease);
    return true;
}

bool lease_submit(struct engine *engine, struct lease *lease, struct refusal *refusal)
{
    lease->engine = engine;
    lease->model.id = engine->state->next_lease_id++;
    lease->model.request.stoppable = lease_is_stoppable(lease);
    if (!policy_request(engine->policy, &lease->model, refusal)) {
        audit_refusal(engine->reporter, lease, refusal);
        lease_free(engine->state, lease);
        return false;
    }
    if (!pid_watch_is_waiting(&lease->client))
        lease_watch_client(lease);
    if (lease_kind_of(lease)->asked_by_root)
        name_service_ask_about(engine, lease->user);
    return true;
}

static void on_deadline(void *context)
{
    struct lease *lease = context;

    policy_lease_timer(lease->engine->policy, &lease->model);
}

static void refresh(struct lease *lease)
{
    struct engine *engine = lease->engine;

    timer_set(engine->loop, &lease->work.deadline, lease_deadline(engine->policy, &lease->model), on_deadline, lease);
    lease_changed(engine->state, lease);
}

void lease_save(struct lease *lease)
{
    struct engine *engine = lease->engine;
    bool pending = booking_is_pending(&lease->model); /* the list of bookings has it */
    int r = lease->model.state == LEASE_GONE || pending ? 0 : record_lease(engine->state, lease);

    if (pending)
        record_drop(engine->state, &lease->record);
    engine->due.bookings |= lease->model.request.booked;
    if (r < 0 && !lease->unsaved)
        log_message(LOG_ERR, "cannot store lease %" PRIu64 " in %s: %s. Free some space there", lease->model.id,
                    engine->host.options.state_directory, strerror(-r));
    lease->unsaved = r < 0;
    refresh(lease);
    engine->state->changed = true;
}

void leases_reset_timers(struct engine *engine)
{
    struct lease *lease;

    TAILQ_FOREACH(lease, &engine->state->leases, link)
        refresh(lease);
    engine->state->changed = true;
}

static void on_terminals_written(void *owner, const struct task *task)
{
    (void)owner;
    if (task->failure)
        log_message(LOG_WARNING, "%s", task->failure);
}

void write_to_terminals(struct engine *engine, uid_t uid, const char *only, const char *text)
{
    struct task *task = task_new(engine, &terminals_task, on_terminals_written, NULL);

    if (!task)
        return;

    struct terminals_input *input = task->input;
    input->uid = uid;
    TEXT_FORMAT(input->only, "%s", only);
    TEXT_FORMAT(input->text, "%s", text);
    task_start(task, TERMINALS_TIMEOUT_MS);
}

/* `event` is NULL for a notice that needs NotifyCommand= only if no client can show it. */
static void __attribute__((format(printf, 3, 0)))
notify(struct lease *lease, const char *event, const char *format, va_list arguments)
{
    char text[2 * REASON_SIZE];
    bool has_no_client = LIST_EMPTY(&lease->followers) && (lease->model.was_active || lease->model.request.booked) &&
                         lease_is_user_wide(&lease->model);

    (void)vsnprintf(text, sizeof(text), format, arguments);
    log_message(LOG_NOTICE, "to %s, lease %" PRIu64 ": %s", lease->model.request.tenant.name, lease->model.id, text);
    if (event || has_no_client)
        notify_command_run(lease, event ? event : "notice", text);
    if (has_no_client) {
        if (lease->user)
            write_to_terminals(lease->engine, lease->who.uid, "", text);
        return;
    }

    char *notice = lease->notice_count < NOTICES_MAX ? strdup(text) : NULL;
    if (notice)
        lease->notices[lease->notice_count++] = notice;
    lease_changed(lease->engine->state, lease);
}

void lease_notify(struct lease *lease, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    notify(lease, NULL, format, arguments);
    va_end(arguments);
}

void lease_warn(struct lease *lease, const char *event, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    notify(lease, event, format, arguments);
    va_end(arguments);
}
