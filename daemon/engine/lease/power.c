/* A lease's power lock. Its keeper, a helper that outlives the daemon, holds the kernel's lock and puts the level back
 * when the tenant's process exits; the daemon puts it back however else the lease or the keeper ends. */
#include "daemon/state/lease.h"

#include "common/base/scope.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/host/process/cgroup.h"
#include "daemon/loop/log.h"
#include "daemon/state/device.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>

#define KEEPER_NAME "gpuvalet-power"

enum {
    KEEPER_EXIT_MS = 10000
};

struct locking {
    struct tenancy *tenancy;
    uint64_t left_alone; /* a bit for each GPU slot */
    bool needed;
    struct power_report report;
};

/* The lease's first device on each GPU stands for that GPU. */
static bool next_gpu(const struct tenancy *tenancy, unsigned *slot, struct holder_search *place)
{
    for (; (*slot = device_set_next(&tenancy->lease.devices, *slot)) < DEVICE_SLOTS; ++*slot)
        if (station_locate(tenancy->server, *slot, place))
            return true;
    return false;
}

static unsigned after_gpu(unsigned slot)
{
    return (gpu_slot_of(slot) + 1) * PARTITIONS_PER_GPU;
}

static int stop_keeper(const struct tenancy *tenancy, struct error *error)
{
    AUTO_CLOSE int keeper = pidref_open(&tenancy->power_keeper.pidref);

    if (keeper >= 0 && process_signal(keeper, SIGKILL) == 0 && !process_wait(keeper, KEEPER_EXIT_MS))
        return error_set(error, -EBUSY, "the process that holds the power state (pid %d) will not end; see `dmesg`",
                         tenancy->power_keeper.pidref.pid);
    return 0;
}

static void end_if_stray(pid_t pid, int pidfd, const void *server)
{
    const struct tenancy *tenancy;
    struct process process;

    TAILQ_FOREACH(tenancy, &((const struct server *)server)->tenancies, link)
        if (tenancy->power_keeper.pidref.pid == pid)
            return;
    if (process_read(pid, &process) == 0 && strcmp(process.command, KEEPER_NAME) == 0 &&
        process_signal(pidfd, SIGKILL) == 0)
        process_wait(pidfd, KEEPER_EXIT_MS);
}

void power_keepers_end_strays(const struct server *server)
{
    AUTO_CLOSE int tasks = cgroup_make(server->helpers_cgroup, TASKS_CGROUP);

    cgroup_for_each_process(server->cgroup_root, tasks, end_if_stray, server);
}

static int restore_levels(const struct tenancy *tenancy, bool for_good, struct error *error)
{
    const struct server *server = tenancy->server;
    const struct device_set *devices = &tenancy->lease.devices;
    int result = 0;

    /* By GPU, as the lease's partition may have gone in a switch. */
    for (unsigned slot = device_set_next(devices, 0); slot < DEVICE_SLOTS;
         slot = device_set_next(devices, after_gpu(slot))) {
        const struct gpu *gpu = server->slots[gpu_slot_of(slot)].gpu;
        if (!gpu || !gpu->usable)
            continue;
        /* Where a tenant can still change the level, the saved one is checked once more at the hand-over. */
        bool needed_later = !server->policy.devices[slot].facts.partitioned &&
                            (tenancy->lease.outer_id || lease_remembers_power(&server->policy, &tenancy->lease, slot));
        int r = power_restore(server->options.root, server->power_directory, gpu, for_good && !needed_later, error);
        result = r < 0 ? r : result;
    }
    return result;
}

int tenancy_undo_power(const struct tenancy *tenancy, struct error *error)
{
    int r = stop_keeper(tenancy, error);

    return r < 0 ? r : restore_levels(tenancy, true, error);
}

static int locking_work(const struct server *server, void *data, struct error *error)
{
    struct locking *locking = data;
    const struct tenancy *tenancy = locking->tenancy;
    struct holder_search place;
    int r = stop_keeper(tenancy, error); /* one that an earlier daemon started */

    prctl(PR_SET_NAME, KEEPER_NAME);
    for (unsigned slot = 0; r == 0 && next_gpu(tenancy, &slot, &place); slot = after_gpu(slot))
        if (!(locking->left_alone >> gpu_slot_of(slot) & 1))
            r = power_lock(place.root, server->power_directory, place.gpu, place.partition,
                           (enum power_level)tenancy->lease.power_level,
                           !lease_has_gpu_natively(&server->policy, &tenancy->lease, slot), &locking->report, error);
    return r;
}

static void keep(const struct server *server, const void *data)
{
    const struct tenancy *tenancy = ((const struct locking *)data)->tenancy;
    AUTO_CLOSE int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    struct error error;

    (void)server;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(nothing, fd);
    while (lease_is_user_wide(&tenancy->lease))
        pause();
    AUTO_CLOSE int client = pidref_open(&tenancy->client.pidref);
    while (client >= 0 && !process_wait(client, -1))
        continue;
    restore_levels(tenancy, false, &error);
}

static void note_failure(struct tenancy *tenancy, const char *failure)
{
    if (failure && !tenancy->power_failure)
        tenancy->power_failure = strdup(failure);
}

static void on_keeper_exit(evutil_socket_t fd, short what, void *argument)
{
    struct tenancy *tenancy = argument;
    struct server *server = tenancy->server;
    struct refusal refusal;

    (void)fd;
    (void)what;
    server_wake(server);
    if (tenancy->lease.power_level && !vigil_is_over(&tenancy->client) &&
        policy_set_power(&server->policy, &tenancy->lease, 0, &refusal))
        tenancy_notice(tenancy, "the stable power state is lost: the process that held it was killed");
    server_settle(server);
}

void tenancy_watch_power_keeper(struct tenancy *tenancy)
{
    vigil_start(&tenancy->power_keeper, tenancy->server->events, on_keeper_exit, tenancy);
}

static void warn_neighbours(struct tenancy *tenancy)
{
    struct holder_search place;

    for (unsigned slot = 0; next_gpu(tenancy, &slot, &place); slot = after_gpu(slot))
        if (place.gpu->partitioned && !lease_has_gpu_natively(&tenancy->server->policy, &tenancy->lease, slot))
            tenancy_notice(tenancy, "the stable power state applies to all of %s, its other partitions too",
                           place.gpu->pci);
}

static void announce_lock(struct tenancy *tenancy)
{
    warn_neighbours(tenancy);
    if (strcmp(tenancy->power.level, "perf_determinism") == 0)
        tenancy_notice(tenancy, "this GPU has no profile levels, so its stable power state is %s",
                       tenancy->power.applied);
}

static void locking_done(struct server *server, void *data, const char *failure)
{
    const struct locking *locking = data;
    struct tenancy *tenancy = locking->tenancy;
    struct policy_lease *lease = &tenancy->lease;

    if (task_was_interrupted(server, failure) && lease->state < LEASE_ENDING) {
        tenancy_lock(tenancy);
        return;
    }
    if (!lease->unlock_due)
        note_failure(tenancy, failure);
    if (!failure) {
        tenancy->power = locking->report;
        tenancy->locked_tick = ++server->tick;
        tenancy->power_overridden = false;
        tenancy_watch_power_keeper(tenancy);
    }
    if (!failure && lease->relocking)
        log_message(LOG_INFO, "the stable power state of lease %" PRIu64 " is set again: %s", lease->id,
                    tenancy->power.applied);
    else if (!failure)
        announce_lock(tenancy);
    else if (lease->relocking && lease->state == LEASE_ACTIVE)
        tenancy_notice(tenancy,
                       "the stable power state is lost, as it could not be set again after a reset or a resume: %s",
                       failure);
    policy_locked(&server->policy, lease, failure);
}

static void start_keeper(const struct locking *locking)
{
    static const struct task_kind kind = {"setting the power state", sizeof(struct locking), locking_work, locking_done,
                                          keep};
    struct tenancy *tenancy = locking->tenancy;
    AUTO_CLOSE int earlier = pidref_open(&tenancy->power_keeper.pidref);

    /* Here too, as the record is about to forget it. */
    if (earlier >= 0)
        process_signal(earlier, SIGKILL);
    pid_t pid = task_start(tenancy->server, &kind, locking, sizeof(*locking), tenancy->server->config.clean_timeout_ms);
    AUTO_CLOSE int pidfd = pid < 0 ? -1 : process_open(pid);

    if (pidfd < 0)
        return;
    vigil_stop(&tenancy->power_keeper);
    pidref_make(pid, pidfd, &tenancy->power_keeper.pidref);
    tenancy_save(tenancy);
}

static int checking_work(const struct server *server, void *data, struct error *error)
{
    struct locking *locking = data;
    const struct tenancy *tenancy = locking->tenancy;
    AUTO_CLOSE int keeper = pidref_open(&tenancy->power_keeper.pidref);
    struct holder_search place;

    (void)error;
    for (unsigned slot = 0; next_gpu(tenancy, &slot, &place); slot = after_gpu(slot)) {
        if (keeper < 0 || power_needs_relock(place.root, place.gpu, &tenancy->power))
            locking->needed = true;
        /* The kernel's lock goes with the old keeper, so the new one must take it wherever that had it. */
        else if (lease_has_gpu_natively(&server->policy, &tenancy->lease, slot) || gpu_is_mi300_class(place.gpu))
            locking->left_alone |= UINT64_C(1) << gpu_slot_of(slot);
    }
    return 0;
}

static void checking_done(struct server *server, void *data, const char *failure)
{
    const struct locking *locking = data;
    struct tenancy *tenancy = locking->tenancy;

    if (failure) {
        locking_done(server, data, failure);
    } else if (locking->needed && tenancy->lease.state < LEASE_ENDING && !tenancy->lease.unlock_due) {
        start_keeper(locking);
    } else {
        tenancy_watch_power_keeper(tenancy);
        policy_locked(&server->policy, &tenancy->lease, NULL);
    }
}

static void ignore_keeper_exit(struct tenancy *tenancy)
{
    if (event_initialized(&tenancy->power_keeper.exited))
        event_del(&tenancy->power_keeper.exited);
}

void tenancy_lock(struct tenancy *tenancy)
{
    static const struct task_kind kind = {"reading the power state", sizeof(struct locking), checking_work,
                                          checking_done, NULL};
    struct locking locking = {.tenancy = tenancy};

    ignore_keeper_exit(tenancy);
    if (tenancy->lease.relocking)
        task_start(tenancy->server, &kind, &locking, sizeof(locking), tenancy->server->config.clean_timeout_ms);
    else
        start_keeper(&locking);
}

static int unlocking_work(const struct server *server, void *data, struct error *error)
{
    (void)server;
    return tenancy_undo_power(((const struct locking *)data)->tenancy, error);
}

static void unlocking_done(struct server *server, void *data, const char *failure)
{
    struct tenancy *tenancy = ((const struct locking *)data)->tenancy;

    if (task_was_interrupted(server, failure)) {
        tenancy_unlock(tenancy);
        return;
    }
    note_failure(tenancy, failure);
    if (!failure)
        vigil_stop(&tenancy->power_keeper);
    policy_unlocked(&server->policy, &tenancy->lease, failure);
}

void tenancy_unlock(struct tenancy *tenancy)
{
    static const struct task_kind kind = {"putting the power level back", sizeof(struct locking), unlocking_work,
                                          unlocking_done, NULL};
    struct locking locking = {.tenancy = tenancy};

    ignore_keeper_exit(tenancy);
    tenancy->power = (struct power_report){0};
    tenancy_save(tenancy);
    task_start(tenancy->server, &kind, &locking, sizeof(locking), tenancy->server->config.clean_timeout_ms);
}
