#include "daemon/engine/lease/timeslice.h"

#include "common/base/clock.h"
#include "common/base/scope.h"
#include "daemon/engine/core/engine.h"
#include "daemon/loop/log.h"
#include "daemon/tasks/common/worker_launch.h"
#include "proto/timeslice.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    REPORTS_AT_ONCE = 4096 /* a full pipe */
};

/* A running worker's pipes must be found by the next release too, so these names stay. */
#define COMMANDS "orders"
#define REPORTS "reports"

struct pipe_path {
    char text[PATH_MAX];
};

static struct pipe_path path_of(const struct lease *lease, const char *which)
{
    struct pipe_path path;

    TEXT_FORMAT(path.text, "%s/pace-%" PRIu64 ".%s", lease->engine->host.options.state_directory, lease->model.id,
                which);
    return path;
}

/* For reading and writing, so that neither side waits for the other or sees it go. */
static int open_pipe(const struct lease *lease, const char *which)
{
    AUTO_CLOSE int fd = open(path_of(lease, which).text, O_RDWR | O_NONBLOCK | O_CLOEXEC | O_NOFOLLOW);
    int high = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, WORKER_FDS_END);

    return high < 0 ? -errno : high;
}

/* Only the newest counts. A worker could clear O_NONBLOCK on its own descriptors, but ours are not shared with it. */
static bool take_report(int pipe, struct timeslice_report *report)
{
    static struct timeslice_report reports[REPORTS_AT_ONCE];
    ssize_t size = read(pipe, reports, sizeof(reports));

    if (size < (ssize_t)sizeof(*report))
        return false;
    *report = reports[(size_t)size / sizeof(*report) - 1];
    return true;
}

static void on_report(void *context)
{
    struct lease *lease = context;
    struct timeslice_report report;

    if (take_report(fd_watch_fd(&lease->work.timeslice_reports), &report))
        policy_timeslice_reported(lease->engine->policy, &lease->model, report.obeyed == lease->work.timeslice_serial,
                                  report.busy);
}

static int open_our_ends(struct lease *lease)
{
    AUTO_CLOSE int commands = open_pipe(lease, COMMANDS);
    int reports = commands < 0 ? commands : open_pipe(lease, REPORTS);
    struct timeslice_report stale;

    if (reports < 0)
        return reports;
    take_report(reports, &stale);
    lease->work.timeslice_commands = fd_take(&commands);
    lease->work.timeslice_serial = 0;
    fd_watch_start(lease->engine->loop, &lease->work.timeslice_reports, reports, on_report, lease);
    return 0;
}

void timeslice_remove_pipes(const struct lease *lease)
{
    if (!lease->model.timeslice.sliced)
        return;
    unlink(path_of(lease, COMMANDS).text);
    unlink(path_of(lease, REPORTS).text);
}

/* New pipes each time: a worker whose start an earlier daemon did not live to see may still have the old ones. */
int timeslice_make_pipes(struct lease *lease, int *commands, int *reports)
{
    scope_close(&lease->work.timeslice_commands);
    fd_watch_stop(&lease->work.timeslice_reports);
    timeslice_remove_pipes(lease);
    if (mkfifo(path_of(lease, COMMANDS).text, 0600) < 0 || mkfifo(path_of(lease, REPORTS).text, 0600) < 0)
        return -errno;
    *commands = open_pipe(lease, COMMANDS);
    *reports = *commands < 0 ? *commands : open_pipe(lease, REPORTS);
    return *reports < 0 ? *reports : open_our_ends(lease);
}

/* A worker that cannot be reached obeys nothing, and so loses its lease. */
void timeslice_resume(struct lease *lease)
{
    int r = open_our_ends(lease);

    if (r < 0)
        log_message(LOG_ERR, "cannot reach the worker of lease %" PRIu64 ": %s", lease->model.id, strerror(-r));
}

void timeslice_send_command(struct lease *lease)
{
    struct lease_work *work = &lease->work;
    uint64_t now = monotonic_ns();

    if (work->timeslice_commands < 0 || lease->model.state != LEASE_ACTIVE)
        return;
    work->timeslice_serial = MAX(now, work->timeslice_serial + 1);

    struct timeslice_command command = {work->timeslice_serial, lease->model.timeslice.may_run};
    if (write(work->timeslice_commands, &command, sizeof(command)) < 0)
        log_message(LOG_ERR, "the worker of lease %" PRIu64 " takes no orders: %s", lease->model.id, strerror(errno));
    lease->engine->state->changed = true;
}
