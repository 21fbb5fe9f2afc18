#include "client/slurm/hooks.h"

#include "client/ipc/availability.h"
#include "client/ipc/feed.h"
#include "client/ipc/words.h"
#include "client/output/output.h"
#include "client/output/progress.h"
#include "client/slurm/cgroup.h"
#include "client/slurm/devices.h"
#include "common/base/quantity.h"
#include "common/base/scope.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

/* With the job's id, both a lease's key and its note. */
#define JOB_NAME "Slurm job "

static const char *job_name(uint32_t id)
{
    return format(JOB_NAME "%u", id);
}

/* 0 for a lease that is no Slurm job's. Only root can have written a batch lease's note. */
static uint32_t job_of(const Wire__Lease *lease)
{
    if (lease->kind != WIRE__LEASE_KIND__KIND_BATCH || !lease->note ||
        strncmp(lease->note, JOB_NAME, strlen(JOB_NAME)) != 0)
        return 0;
    return (uint32_t)strtoul(lease->note + strlen(JOB_NAME), NULL, 10);
}

/* Leaves the status that it used in `status`. */
static int find_gpus(const struct slurm_job *job, struct reply *status, struct strings *ids)
{
    int r = status_ask(false, status);

    return r < 0 ? r : slurm_devices_resolve(job->slurm_conf, job->node, job->gpus, status->message->status, ids);
}

/* Ends the job's lease, if it has one, and adds that lease's GPUs to `ids`. */
static int release_job(const char *node, uint32_t id, uint64_t wait_ms, struct strings *ids)
{
    uint64_t timeout_ms = wait_ms > ANSWER_TIMEOUT_MS ? wait_ms : ANSWER_TIMEOUT_MS;
    AUTO_FREE char *gpus = NULL;
    int r = library_result(gpuvalet_release_by_key(job_name(id), timeout_ms, &gpus));

    for (char *rest = gpus; rest && *rest;)
        strings_add(ids, format("%s", strsep(&rest, ",")));
    /* Also after a failure, because the daemon ends a lease whose cgroup has gone. */
    slurm_cgroup_let_go(node, id);
    return r == -ENOENT ? 0 : r;
}

static bool has_exactly(const Wire__Lease *lease, const struct strings *ids)
{
    for (size_t i = 0; i < lease->n_gpus; i++)
        if (!strings_have(ids, lease->gpus[i]->id))
            return false;
    return lease->n_gpus == ids->count;
}

/* No epilog runs when slurmd dies. Such a job's lease is in the way once Slurm gives its GPU to another job, or gives
 * the same job, requeued, other GPUs. */
static int release_forgotten_jobs(const struct slurm_job *job, const Wire__Status *status, const struct strings *ids,
                                  uint64_t wait_ms)
{
    struct strings released = {0};
    int r = 0;

    for (size_t i = 0; r == 0 && i < status->n_gpus; i++) {
        const Wire__Unit *gpu = status->gpus[i];
        uint32_t holder = gpu->n_leases > 0 ? job_of(gpu->leases[0]) : 0;

        if (!holder || strings_have(&released, gpu->id))
            continue;
        bool in_the_way = holder == job->id ? !has_exactly(gpu->leases[0], ids) : strings_have(ids, gpu->id);
        if (in_the_way && !slurm_cgroup_has_processes(job->node, holder)) {
            say("job %u had no epilog; taking GPU %s back from it", holder, gpu->id);
            r = release_job(job->node, holder, wait_ms, &released);
        }
    }
    strings_free(&released);
    return r;
}

static int acquire_for_job(const struct slurm_job *job, const struct strings *ids, uint64_t cgroup, uint64_t wait_ms)
{
    const char *gpus = join((char *const *)ids->items, ids->count);
    struct gpuvalet_request *request;
    struct gpuvalet_lease *lease = NULL;
    int r = gpuvalet_request_new(&request);

    if (r == 0)
        r = gpuvalet_request_set_key(request, job_name(job->id));
    if (r == 0)
        r = gpuvalet_request_set_note(request, job_name(job->id));
    if (r == 0)
        r = gpuvalet_request_set_batch_job(request, job->uid, job->user, cgroup);
    if (r == 0)
        r = gpuvalet_request_set_gpus(request, gpus);
    if (library_result(r) == 0) {
        gpuvalet_request_set_wait(request, wait_ms);
        r = acquire_with_progress(GPUVALET_BATCH, request, format("GPU %s", gpus), &lease);
    }
    gpuvalet_lease_detach(lease);
    gpuvalet_request_free(request);
    return r;
}

int slurm_prolog(const struct slurm_job *job, uint64_t wait_ms)
{
    struct reply status = REPLY_INIT;
    struct strings ids = {0};
    uint64_t cgroup = 0;
    int r = *job->gpus ? find_gpus(job, &status, &ids) : 0;

    if (r == 0 && ids.count > 0) {
        r = release_forgotten_jobs(job, status.message->status, &ids, wait_ms);
        if (r == 0 && status.message->status->enforcing)
            r = slurm_cgroup_keep(job, &cgroup);
        if (r == 0)
            r = acquire_for_job(job, &ids, cgroup, wait_ms);
    }
    /* Slurm may start a step whose prolog has failed, before it cancels the job. */
    if (r < 0)
        slurm_cgroup_block(job);
    strings_free(&ids);
    reply_free(&status);
    return r;
}

static const Wire__Unit *device_named(const Wire__Status *status, const char *id)
{
    for (size_t i = 0; i < status->n_gpus; i++)
        if (strcmp(status->gpus[i]->id, id) == 0)
            return status->gpus[i];
    return NULL;
}

/* -EBUSY while a hand-over is under way. A GPU that is leased again has finished its hand-over. */
static int judge_handovers(const Wire__Status *status, const struct strings *ids)
{
    int r = 0;

    for (size_t i = 0; i < ids->count; i++) {
        const Wire__Unit *device = device_named(status, ids->items[i]);
        struct device_trouble trouble;

        if (!device)
            return client_fail(-ENODEV, "GPU %s has gone; see `gpuvalet status`", ids->items[i]);
        if (device_is_out_of_service(device, &trouble))
            return client_fail(-ENODEV, "%s", trouble.text);
        if (device->state != WIRE__UNIT__STATE__READY && device->state != WIRE__UNIT__STATE__LEASED)
            r = client_fail(-EBUSY, "GPU %s is %s%s", device->id, device_state_word(device->state),
                            device->reason && *device->reason ? format(": %s", device->reason) : "");
    }
    return r;
}

/* False at the deadline. */
static bool await_change(struct feed *feed, uint64_t deadline)
{
    while (!feed_advance(feed)) {
        struct pollfd watched = {.fd = feed_fd(feed), .events = POLLIN};

        if (deadline_left(deadline) == 0)
            return false;
        (void)poll(&watched, 1, deadline_left(deadline));
    }
    return true;
}

static int await_handovers(const struct strings *ids, uint64_t deadline, uint64_t wait_ms)
{
    struct feed feed;
    int r = feed_open(&feed, true, false);

    if (r == 0) {
        do
            r = judge_handovers(feed.status, ids);
        while (r == -EBUSY && await_change(&feed, deadline));
        if (r == -EBUSY) {
            (void)judge_handovers(feed.status, ids);
            client_fail(r, "%s, and was not ready within %s%s", client_error(), duration_format(wait_ms).text,
                        feed.away ? "; gpuvaletd has gone away" : "");
        }
    }
    feed_close(&feed);
    return r;
}

int slurm_epilog(const struct slurm_job *job, uint64_t wait_ms)
{
    uint64_t deadline = deadline_after(wait_ms);
    struct reply status = REPLY_INIT;
    struct strings ids = {0};
    const char *misplaced = slurm_cgroup_misplaced(job->node, job->id);

    /* Slurm names no GPUs for a job that its controller has forgotten, so every job's lease is looked for, if briefly.
     */
    int r = release_job(job->node, job->id, *job->gpus ? wait_ms : 0, &ids);
    if (!*job->gpus && ids.count == 0)
        return 0;
    /* The lease had ended already, as when the epilog runs twice. Its GPUs are still waited for. */
    if (r == 0 && ids.count == 0)
        r = find_gpus(job, &status, &ids);
    if (r == 0 && ids.count > 0)
        r = await_handovers(&ids, deadline, wait_ms);
    if (r == 0 && misplaced)
        r = client_fail(-ENOTSUP,
                        "the job could not start, as slurmd named its cgroup %s, which cgroup.conf and Slurm's version "
                        "do not call for; restart slurmd",
                        misplaced);
    strings_free(&ids);
    reply_free(&status);
    return r;
}
