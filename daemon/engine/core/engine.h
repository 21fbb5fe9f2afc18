/* The engine carries out what the policy asks for: it starts a task, and feeds the result back as an event.
 *
 * Its parts call only downwards. A part that needs one above it sets a flag in `due`, and dispatch.c acts on that after
 * the event. */
#pragma once

#include "daemon/loop/wall_clock.h"
#include "daemon/report/reporter.h"
#include "daemon/state/lease.h"
#include "daemon/tasks/common/task.h"

struct engine {
    struct loop *loop;
    struct state *state;
    struct policy *policy; /* the state's */
    struct reporter *reporter;
    struct host host;
    LIST_HEAD(, task) tasks;

    /* Tells a lease's clients of it at once, so that a grant comes before the journal is written, and the reason for an
     * end before any signal. */
    void (*flush_lease)(struct lease *lease);

    /* Tells a detached job that its lease is about to be freed. */
    void (*lose_jobs_lease)(struct lease *lease);
    /* Tells one that its admission has sent its lease back to the waitlist. */
    void (*put_job_back)(struct lease *lease);

    struct engine_due {
        bool discovery;
        bool bookings;          /* one has changed */
        bool drains;            /* a GPU's health record may have changed */
        bool kfd_check, reload; /* as part of that discovery */
        bool wipe_waiters;      /* a grant or a clean waits for a wipe */
        bool rescans;           /* buffers that held up a hand-over may have gone */
    } due;
    struct timer renumber;
    struct wall_clock_watch wall_clock;

    /* Each is known only to the file of its name. */
    struct discovery *discovery;
    struct device_watch *device_watch;
    struct resets *resets;
    struct repartition *repartition;
    struct status_scan *status_scan;
    struct health_check *health_check;
    struct drains *drains;
    struct bookings *bookings;
    struct history_trim *history_trim;
    struct kept_memory *kept_memory;
    struct name_service *name_service;
    struct idle_helpers *idle_helpers;
    bool watches_opens; /* inotify reports each open of a node in /dev/dri */
    struct usage_watch *usage_watch;
    struct notice_allowance *notice_allowances; /* notify_command.c */
    struct jobs *jobs;
    struct cgroup_watch *cgroup_watch;
};

/* The machine may have changed. */
static inline void discovery_request(struct engine *engine)
{
    engine->due.discovery = engine->due.kfd_check = true;
}

static inline void discovery_request_reload(struct engine *engine)
{
    engine->due.discovery = engine->due.reload = true;
}
