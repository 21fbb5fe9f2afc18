#include "daemon/tasks/lease/admit.h"

#include "common/base/deadline.h"
#include "common/base/scope.h"
#include "daemon/host/gpu/awake.h"
#include "daemon/host/gpu/power.h"
#include "daemon/host/gpu/reset.h"
#include "daemon/host/process/child.h"
#include "daemon/tasks/clean/canary.h"
#include "daemon/tasks/clean/isolate.h"
#include "daemon/tasks/common/holder_wait.h"

#include <sys/wait.h>
#include <unistd.h>

/* Returns 1 when the device may have been used since it was cleaned. */
static int check_holders(const struct target *target, const struct admit_device *plan, struct admit_result *result,
                         struct error *error)
{
    struct holders holders = {0};
    int r = holders_find_settled(&target->search, HOLDERS_SETTLE_MS, &holders, error);

    result->occupied = r == 0 && holders_block(&holders);
    result->devices[result->index].newest_client = holders.newest_client;
    if (result->occupied) {
        holders_explain(&holders, error);
        r = -EBUSY;
    } else if (r == 0) {
        r = holders.of_kind[HOLDER_MONITOR] ||
            plan->exempt_opens != gate_exempt_opens(&target->host->gate, target->gpu, target->partition);
    }
    holders_free(&holders);
    return r;
}

static int set_isolation(const struct target *target, const struct admit_device *plan, struct admit_device_result *done,
                         struct error *error)
{
    int r = isolate(target, plan->isolation, error);

    if (r < 0)
        return r;
    done->isolation = plan->isolation;
    done->isolation_changed = r > 0;
    return 0;
}

/* The firmware cleans between tenants only from when isolation is on, so what came before is cleaned here. That is done
 * only once, as each clean stops everybody's compute for 250 ms. */
static int join_device(const struct target *target, const struct admit_device *plan, struct admit_result *result,
                       struct error *error)
{
    int r = set_isolation(target, plan, &result->devices[result->index], error);

    if (r < 0) {
        result->at_device = false; /* no reason to end the other leases */
        return r;
    }
    result->cleaning = plan->cleans_to_join;
    r = result->cleaning ? registers_clean_among_tenants(target, error) : 0;
    result->cleaning = r < 0;
    return r;
}

static int adopt_device(const struct target *target, const struct admit_device *plan, struct admit_result *result,
                        struct error *error)
{
    struct admit_device_result *done = &result->devices[result->index];
    struct holders holders = {0};
    int r = holders_find_settled(&target->search, HOLDERS_SETTLE_MS, &holders, error);
    uid_t uid;

    done->newest_client = holders.newest_client;
    result->occupied = r == 0 && (!holders_are_one_user(&holders, &uid) || uid != plan->adopter);
    holders_free(&holders);
    if (result->occupied)
        return error_set(error, -EBUSY, "its holders have changed");
    return r < 0 ? r : set_isolation(target, plan, done, error);
}

static int take_device(const struct target *target, const struct admit_device *plan, struct admit_result *result,
                       struct error *error)
{
    struct admit_device_result *done = &result->devices[result->index];
    int r = plan->device.fenced ? check_holders(target, plan, result, error) : 1;

    /* The gate cannot tell root's monitor from root's job. */
    done->opened_by_exempt = r > 0 && plan->device.fenced;
    if (done->opened_by_exempt && plan->bars_exempt_use) {
        result->occupied = true;
        return error_set(error, -EBUSY, "an exempt process, such as root's, has opened it");
    }
    result->cleaning = r >= 0 && plan->may_clean && (r > 0 || plan->needs_clean);
    if (result->cleaning)
        r = registers_clean(target, &done->registers, error);
    if (r < 0)
        return r;
    result->cleaning = false;

    r = set_isolation(target, plan, done, error);
    if (r == 0 && plan->tries_switch)
        canary_try_switch(target, &done->switch_report);
    return r;
}

static int remember_power(const struct target *target, struct admit_result *result, struct error *error)
{
    int r = power_remember(target->root, target->host->options.power_directory, target->gpu, error);

    if (r != -ENOSPC && r != -EDQUOT && r != -EROFS)
        return r;
    result->at_device = false; /* no fault of the GPU's */
    return error_set(error, r, "%s. An admin must free some space there", error->text);
}

static int prepare_device(const struct host *host, const struct admit_device *plan, struct admit_result *result,
                          struct error *error)
{
    struct target target;
    int r = target_open(&target, host, &plan->device, error);

    if (r == 0 && plan->adopts)
        r = adopt_device(&target, plan, result, error);
    else if (r == 0)
        r = plan->joins ? join_device(&target, plan, result, error) : take_device(&target, plan, result, error);
    return r == 0 && plan->remembers_power ? remember_power(&target, result, error) : r;
}

static int wipe_one(const struct host *host, const struct admit_device *plan, struct admit_device_result *done)
{
    struct target target;
    int r = target_open(&target, host, &plan->device, &done->wipe_error);

    if (r == 0)
        r = wipe_find_neighbours(&target, &plan->wipe, &done->wipe, &done->wipe_error);
    return r < 0 ? r : wipe_run(&target, &plan->wipe, &done->wipe, &done->wipe_error);
}

/* All at once: the last here, and each other in a child that writes to the shared result. */
static int wipe_gpus(const struct host *host, const struct admit_input *input, struct admit_result *result,
                     struct error *error)
{
    pid_t children[COUNT_OF(input->devices)] = {0};
    unsigned last = 0;

    for (unsigned i = 0; i < input->count; i++)
        last = input->devices[i].wipe.wanted ? i : last;
    for (unsigned i = 0; i < input->count; i++) {
        struct admit_device_result *done = &result->devices[i];

        if (!input->devices[i].wipe.wanted)
            continue;
        done->wipe_status = error_set(&done->wipe_error, -ECHILD, "the wipe of its VRAM did not run to its end");
        if (i != last && (children[i] = process_fork_mortal()) != 0)
            continue;
        done->wipe_status = wipe_one(host, &input->devices[i], done);
        if (i != last)
            _exit(0);
    }
    for (unsigned i = 0; i < last; i++) {
        int status;

        if (children[i] && (waitpid(children[i], &status, 0) < 0 || status != 0))
            process_give_up();
    }

    for (unsigned i = 0; i < input->count; i++) {
        const struct admit_device_result *done = &result->devices[i];

        if (admit_wipe_met_neighbour(done))
            return error_set(error, -EBUSY, "GPU %s cannot change hands now: %s", input->devices[i].device.id,
                             done->wipe_error.text);
        if (done->wipe_status < 0)
            return error_set(error, done->wipe_status, "%s", done->wipe_error.text);
    }
    return 0;
}

/* An error may have come just before the GPU fell asleep, so this wakes it, as its tenant is about to. */
static int read_health(const struct target *target, uint64_t patience_ms, struct memory_health *health,
                       struct error *error)
{
    uint64_t deadline = deadline_after(patience_ms);
    AUTO_AWAKE pid_t waker = awake_begin(target->root, target->gpu, target->partition, error);

    if (waker < 0)
        return waker;
    memory_health_read(target->root, target->gpu, health);
    while (memory_health_is_unreadable(health) && deadline_left(deadline) > 0) {
        usleep(RESET_PAUSE_MS * 1000);
        memory_health_read(target->root, target->gpu, health);
    }
    return 0;
}

/* This comes after the wipes, which take seconds and touch all of the memory. */
static int check_health(const struct host *host, const struct admit_input *input, struct admit_result *result,
                        struct error *error)
{
    for (unsigned i = 0; i < input->count; i++) {
        const struct admit_device *plan = &input->devices[i];
        struct memory_health *health = &result->devices[i].health;
        struct target target;

        if (!plan->reads_health)
            continue;
        result->index = i;
        result->at_device = true;

        int r = target_open(&target, host, &plan->device, error);
        if (r == 0)
            r = read_health(&target, plan->may_be_unreadable ? 0 : input->health_patience_ms, health, error);
        if (r < 0)
            return r;
        result->health_changed |= !memory_health_is_same(health, &plan->judged_health) ||
                                  (memory_health_is_unreadable(health) && !plan->may_be_unreadable);
    }
    result->at_device = false;
    return 0;
}

static int work(const struct host *host, const void *in, void *out, struct error *error)
{
    const struct admit_input *input = in;
    struct admit_result *result = out;

    result->machine_changed = machine_has_changed(host, &input->machine);
    if (result->machine_changed)
        return 0;
    for (unsigned i = 0; i < input->count; i++) {
        result->index = i;
        result->at_device = true;

        int r = prepare_device(host, &input->devices[i], result, error);
        if (r < 0)
            return r;
    }
    result->at_device = false;

    int r = wipe_gpus(host, input, result, error);
    if (r == 0)
        r = check_health(host, input, result, error);
    return r < 0 || result->health_changed ? r : lease_cgroup_make(host, &input->cgroup, &result->cgroup_id, error);
}

const struct task_kind admit_task = {.what = "preparing the GPU",
                                     .input_size = sizeof(struct admit_input),
                                     .result_size = sizeof(struct admit_result),
                                     .work = work,
                                     .shares_helper = true};
