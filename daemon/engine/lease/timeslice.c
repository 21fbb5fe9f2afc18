/* The daemon's end of the pipes to a worker whose time it slices. */
#include "common/base/clock.h"
#include "daemon/state/lease.h"

#include "common/base/scope.h"
#include "common/base/spin.h"
#include "daemon/api/status.h"
#include "daemon/engine/lease/worker_terms.h"
#include "daemon/loop/log.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

enum {
    ORDERS,
    REPORTS,
    PIPES,
    REPORTS_AT_ONCE = 4096, /* a full pipe */
};

struct pacing {
    int pipes[PIPES];
    struct event readable;
    uint64_t serial; /* of the latest order */
};

static void pipe_path(const struct tenancy *tenancy, int which, char path[PATH_MAX])
{
    text_format(path, PATH_MAX, "%s/pace-%" PRIu64 ".%s", tenancy->server->options.state_directory, tenancy->lease.id,
                which == ORDERS ? "orders" : "reports");
}

/* For reading and writing, so that neither side waits for the other or sees it go. */
static int open_pipe(const struct tenancy *tenancy, int which)
{
    char path[PATH_MAX];

    pipe_path(tenancy, which, path);
    AUTO_CLOSE int fd = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC | O_NOFOLLOW);
    int high = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, ABOVE_WORKER_FDS);
    return high < 0 ? -errno : high;
}

/* Only the newest counts. A worker could clear O_NONBLOCK on its own descriptors, but these are not shared with it. */
static bool take_report(const struct pacing *pacing, struct timeslice_report *report)
{
    static struct timeslice_report reports[REPORTS_AT_ONCE];
    ssize_t size = read(pacing->pipes[REPORTS], reports, sizeof(reports));

    if (size < (ssize_t)sizeof(*report))
        return false;
    *report = reports[(size_t)size / sizeof(*report) - 1];
    return true;
}

static void on_report(evutil_socket_t fd, short what, void *argument)
{
    struct tenancy *tenancy = argument;
    struct server *server = tenancy->server;
    struct timeslice_report report;

    (void)fd;
    (void)what;
    server_wake(server);
    if (take_report(tenancy->pacing, &report))
        policy_timeslice_reported(&server->policy, &tenancy->lease, report.obeyed == tenancy->pacing->serial,
                                  report.busy);
    server_settle(server);
}

static int open_pacing(struct tenancy *tenancy)
{
    struct pacing *pacing = calloc(1, sizeof(*pacing));
    struct timeslice_report stale;

    if (!pacing)
        return -ENOMEM;
    tenancy->pacing = pacing;
    for (int which = 0; which < PIPES; which++)
        pacing->pipes[which] = open_pipe(tenancy, which);
    int r = pacing->pipes[ORDERS] < 0 ? pacing->pipes[ORDERS] : pacing->pipes[REPORTS];
    if (r < 0) {
        pacing_close(tenancy);
        return r;
    }
    take_report(pacing, &stale);
    event_assign(&pacing->readable, tenancy->server->events, pacing->pipes[REPORTS], EV_READ | EV_PERSIST, on_report,
                 tenancy);
    event_add(&pacing->readable, NULL);
    return 0;
}

/* New pipes each time: a worker whose start an earlier daemon did not live to see may still have the old ones. */
int pacing_make(struct tenancy *tenancy, int worker_ends[2])
{
    pacing_close(tenancy);
    pacing_remove(tenancy);
    for (int which = 0; which < PIPES; which++) {
        char path[PATH_MAX];
        pipe_path(tenancy, which, path);
        if (mkfifo(path, 0600) < 0)
            return -errno;
    }
    AUTO_CLOSE int orders = open_pipe(tenancy, ORDERS);
    AUTO_CLOSE int reports = orders < 0 ? orders : open_pipe(tenancy, REPORTS);
    int r = reports < 0 ? reports : open_pacing(tenancy);
    if (r < 0)
        return r;
    worker_ends[ORDERS] = fd_take(&orders);
    worker_ends[REPORTS] = fd_take(&reports);
    return 0;
}

/* A worker that cannot be reached obeys nothing, and so loses its lease. */
void pacing_resume(struct tenancy *tenancy)
{
    int r = open_pacing(tenancy);

    if (r < 0)
        log_message(LOG_ERR, "cannot reach the worker of lease %" PRIu64 ": %s", tenancy->lease.id, strerror(-r));
}

void pacing_order(struct tenancy *tenancy)
{
    struct pacing *pacing = tenancy->pacing;

    if (!pacing || tenancy->lease.state != LEASE_ACTIVE)
        return;
    uint64_t now = monotonic_ns();
    pacing->serial = now > pacing->serial ? now : pacing->serial + 1;
    struct timeslice_command order = {pacing->serial, tenancy->lease.timeslice.may_run};
    if (write(pacing->pipes[ORDERS], &order, sizeof(order)) < 0)
        log_message(LOG_ERR, "the worker of lease %" PRIu64 " takes no orders: %s", tenancy->lease.id, strerror(errno));
    status_changed(tenancy->server);
}

void pacing_close(struct tenancy *tenancy)
{
    struct pacing *pacing = tenancy->pacing;

    if (!pacing)
        return;
    if (event_initialized(&pacing->readable))
        event_del(&pacing->readable);
    for (int which = 0; which < PIPES; which++)
        scope_close(&pacing->pipes[which]);
    free(pacing);
    tenancy->pacing = NULL;
}

void pacing_remove(const struct tenancy *tenancy)
{
    for (int which = 0; tenancy->lease.timeslice.sliced && which < PIPES; which++) {
        char path[PATH_MAX];
        pipe_path(tenancy, which, path);
        unlink(path);
    }
}
