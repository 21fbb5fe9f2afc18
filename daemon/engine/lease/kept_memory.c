#include "daemon/engine/lease/kept_memory.h"

#include "common/base/clock.h"
#include "common/base/scope.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/host/holders/memory_records.h"
#include "daemon/host/process/cgroup_limits.h"
#include "daemon/loop/log.h"
#include "daemon/state/device.h"
#include "daemon/state/lease.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>

enum {
    FIRST_DELAY_MS = 10,
    SETTLED_MS = 2000, /* KFD has let go of a dead worker's buffers by then */
    LAST_DELAY_MS = 30000,
    LEAST_GRACE_MS = 1000,
    LONGEST_PAUSE_MS = 256,
    SLACK_MS = 60000,
};

struct kept_memory {
    struct event timer;
    uint64_t delay_ms;
    bool counting, count_again, ending;
    bool was_any, was_overdue; /* at the last count */
};

struct count {
    bool any, overdue;
};

static const int signals[] = {0, SIGTERM, SIGKILL};

/* Each step has a helper of its own, which knows of the leases that have begun since the last. */
struct ending {
    size_t step;
    bool found;
    struct process first; /* that was signalled */
    uint64_t lease;
};

static bool has_lease_on(const struct policy *policy, uint64_t tenant, unsigned slot)
{
    const struct policy_lease *lease;

    TAILQ_FOREACH(lease, &policy->granted, link)
        if (lease->state < LEASE_ENDING && lease->request.tenant.id == tenant && device_set_has(&lease->devices, slot))
            return true;
    return false;
}

/* Adds the VRAM that the book's tenant has no more right to. A helper knows nothing of leases newer than itself. */
static int find_overdue(const struct server *server, const struct memory_record *book, struct inodes *overdue)
{
    if (book->label.lease >= server->next_lease_id)
        return 0;
    FOR_EACH_DEVICE(slot, &server->policy.listed) {
        const struct partition *partition = station_partition(server, slot);
        if (!partition || !partition->gpu_id || !device_is_fenced(&server->policy, &server->policy.devices[slot]) ||
            has_lease_on(&server->policy, book->label.tenant, slot))
            continue;
        for (size_t i = 0; i < book->count; i++)
            if (book->entries[i].gpu_id == partition->gpu_id && inodes_add(overdue, book->entries[i].inode) < 0)
                return -ENOMEM;
    }
    return 0;
}

/* Signal 0 only looks. Another user's process, or an exempt one, is left for the hand-over to name. */
static bool signal_keepers(const struct server *server, const struct memory_record *book, int signal,
                           struct ending *ending)
{
    struct holder_filter filter = holder_filter_of(&(struct tenant){.id = book->label.tenant}, 0);
    const struct holder_search search = {.gate = &server->gate, .filter = &filter};
    AUTO_INODES struct inodes overdue = {0};
    struct process process;
    bool found = false;

    if (find_overdue(server, book, &overdue) < 0 || overdue.count == 0)
        return false;
    for (pid_t pid = 0; (pid = dmabufs_next_keeper(&overdue, pid));) {
        if (process_read(pid, &process) < 0 || holder_classify(&search, &process) != HOLDER_TENANTS)
            continue;
        if (!signal)
            return true;
        found = true;
        AUTO_CLOSE int pidfd = process_pin(&process);
        if (pidfd < 0 || process_signal(pidfd, signal) < 0)
            continue;
        process_signal(pidfd, SIGCONT);
        if (!ending->lease)
            *ending = (struct ending){.step = ending->step, .first = process, .lease = book->label.lease};
    }
    return found;
}

static bool any_is_overdue(const struct server *server, const struct memory_records *records)
{
    AUTO_INODES struct inodes overdue = {0};

    for (size_t i = 0; i < records->count && overdue.count == 0; i++)
        (void)find_overdue(server, &records->list[i], &overdue);
    return overdue.count > 0;
}

/* Nothing tells when a dma-buf goes. */
static void await_free(const struct server *server, struct memory_records *records, uint64_t timeout_ms)
{
    uint64_t start = monotonic_ms();

    for (int pause_ms = 1; memory_records_drop_freed(records) == 0 && any_is_overdue(server, records) &&
                           monotonic_ms() - start < timeout_ms;
         pause_ms += pause_ms < LONGEST_PAUSE_MS ? pause_ms : 0)
        poll(NULL, 0, pause_ms);
}

/* A client has been told that its lease has ended, so it first gets as long to free its buffers as it then gets to
 * heed TERM, and never less than gpuvalet_lease_free may need. */
static int ending_work(const struct server *server, void *data, struct error *error)
{
    struct ending *ending = data;
    int signal = signals[ending->step];
    bool found = false;
    uint64_t grace_ms = server->config.kill_grace_ms;
    AUTO_MEMORY_RECORDS struct memory_records records = {0};
    int r = memory_records_read(server->memory_directory, &records);

    if (r < 0 || (r = memory_records_drop_freed(&records)) < 0)
        return error_set(error, r, "cannot tell which buffers have outlived their leases: %m");
    for (size_t i = 0; i < records.count; i++)
        found |= signal_keepers(server, &records.list[i], signal, ending);
    if (found && signal != SIGKILL)
        await_free(server, &records, !signal && grace_ms < LEAST_GRACE_MS ? LEAST_GRACE_MS : grace_ms);
    ending->found = found;
    return 0;
}

static void start_ending(struct server *server, const struct ending *ending);

static void ending_done(struct server *server, void *data, const char *failure)
{
    const struct ending *ending = data;

    if (ending->found && signals[ending->step] != SIGKILL) {
        start_ending(server,
                     &(struct ending){.step = ending->step + 1, .first = ending->first, .lease = ending->lease});
        return;
    }
    server->kept_memory->ending = false;
    if (failure)
        log_message(LOG_ERR, "%s", failure);
    if (ending->lease)
        log_message(LOG_NOTICE, "ended %s (pid %d, uid %u), which kept VRAM after lease %" PRIu64 " had ended",
                    ending->first.command, ending->first.pid, ending->first.uid, ending->lease);
    if (ending->step == 0)
        return;
    kept_memory_review(server);
    FOR_EACH_DEVICE(slot, &server->policy.listed)
        if (server->policy.devices[slot].step == STEP_WATCHING)
            station_scan_soon(server->stations[slot]);
}

static void start_ending(struct server *server, const struct ending *ending)
{
    static const struct task_kind kind = {"ending the processes that keep VRAM", sizeof(struct ending), ending_work,
                                          ending_done, NULL};

    server->kept_memory->ending = true;
    task_start(server, &kind, ending, sizeof(*ending), time_after(server->config.kill_grace_ms, SLACK_MS));
}

static int count_work(const struct server *server, void *data, struct error *error)
{
    struct count *count = data;
    AUTO_MEMORY_RECORDS struct memory_records records = {0};
    int r = memory_records_read(server->memory_directory, &records);

    if (server_has_gate(server))
        cgroup_limits_prune(server->cgroup_root, server->helpers_cgroup);
    if (r == 0)
        r = memory_records_drop_freed(&records);
    /* Where nobody is fenced there may be no debugfs, and a charge that never ended would be worse than none. */
    if (r == -ENOENT && !server_has_gate(server))
        for (r = 0; (size_t)r < records.count; r++)
            records.list[r].count = 0;
    if (r >= 0)
        r = memory_records_settle(server->memory_directory, &records);
    if (r < 0)
        return error_set(error, r, "cannot count the buffers that have outlived their leases: %m");
    *count = (struct count){r > 0, any_is_overdue(server, &records)};
    return 0;
}

static bool has_worker(const struct policy *policy)
{
    const struct policy_lease *lease;

    TAILQ_FOREACH(lease, &policy->granted, link)
        if (lease->request.kind == LEASE_BROKERED)
            return true;
    return false;
}

static void count_done(struct server *server, void *data, const char *failure)
{
    const struct count *count = data;
    struct kept_memory *kept = server->kept_memory;

    kept->counting = false;
    if (failure)
        log_message(LOG_ERR, "%s", failure);
    /* At the first count KFD usually still has them. */
    if (count->overdue && !kept->ending && kept->was_overdue)
        start_ending(server, &(struct ending){0});
    kept->was_any = failure || count->any;
    kept->was_overdue = count->overdue;
    /* What is only charged concerns nobody while there is no worker. */
    if (kept->count_again)
        kept_memory_review(server);
    else if (kept->was_any && (count->overdue || kept->delay_ms < SETTLED_MS || has_worker(&server->policy)))
        timer_set(server, &kept->timer, server->policy.now + kept->delay_ms);
    kept->delay_ms = 2 * kept->delay_ms < LAST_DELAY_MS ? 2 * kept->delay_ms : LAST_DELAY_MS;
}

static void on_timer(evutil_socket_t fd, short what, void *argument)
{
    static const struct task_kind kind = {"counting kept memory", sizeof(struct count), count_work, count_done, NULL};
    struct server *server = argument;

    (void)fd;
    (void)what;
    server_wake(server);
    server->kept_memory->counting = true;
    task_start(server, &kind, &(struct count){0}, sizeof(struct count), SLACK_MS);
    server_settle(server);
}

void kept_memory_review(struct server *server)
{
    if (!server->kept_memory && !(server->kept_memory = calloc(1, sizeof(*server->kept_memory))))
        return;
    struct kept_memory *kept = server->kept_memory;
    if (!event_initialized(&kept->timer))
        evtimer_assign(&kept->timer, server->events, on_timer, server);
    kept->delay_ms = FIRST_DELAY_MS;
    kept->count_again = kept->counting;
    if (!kept->counting)
        timer_set(server, &kept->timer, server->policy.now);
}

void kept_memory_review_again(struct server *server)
{
    if (server->kept_memory && server->kept_memory->was_any)
        kept_memory_review(server);
}

void kept_memory_was_seen(struct server *server)
{
    const struct kept_memory *kept = server->kept_memory;

    if (!kept || !(kept->counting || evtimer_pending(&kept->timer, NULL)))
        kept_memory_review(server);
}

void kept_memory_free(struct server *server)
{
    if (server->kept_memory)
        event_del(&server->kept_memory->timer);
    free(server->kept_memory);
}
