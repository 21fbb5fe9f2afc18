#include "daemon/tasks/lease/stop_worker.h"

#include "common/base/backoff.h"
#include "common/base/scope.h"
#include "daemon/host/holders/clients.h"
#include "daemon/host/holders/doorbells.h"
#include "daemon/host/holders/memory_records.h"
#include "daemon/host/process/pidfd.h"

#include <signal.h>

enum {
    EXIT_MS = 2000,
    BUFFERS_MS = 1000,
    LONGEST_PAUSE_MS = 50,
};

static bool has_buffers(const struct host *host, uint64_t lease_id)
{
    AUTO_MEMORY_RECORDS struct memory_records records = {0};

    if (memory_records_read(host->options.memory_directory, &records) < 0 || memory_records_drop_freed(&records) < 0)
        return false;
    for (size_t i = 0; i < records.count; i++)
        if (records.list[i].label.lease == lease_id && records.list[i].count > 0)
            return true;
    return false;
}

static bool has_doorbells(const struct host *host, const struct stop_worker_input *input)
{
    for (unsigned i = 0; i < input->count; i++) {
        struct target target;
        struct error error;
        uint64_t inode;

        if (target_open(&target, host, &input->devices[i], &error) < 0 ||
            doorbells_count_kept(host->options.doorbell_directory, target.partition->gpu_id, &inode) != 0)
            return true;
    }
    return false;
}

static int work(const struct host *host, const void *in, void *out, struct error *error)
{
    const struct stop_worker_input *input = in;
    struct stop_worker_result *result = out;
    AUTO_CLOSE int worker = pidref_open(&input->worker);

    if (worker >= 0)
        (void)process_signal(worker, SIGKILL);
    bool exited = worker < 0 || process_wait(worker, EXIT_MS);
    for (unsigned i = 0; i < input->count; i++) {
        struct target target;
        int r = target_open(&target, host, &input->devices[i], error);

        if (r < 0)
            return r;
        r = kfd_queues_await_gone(target.root, target.partition, input->worker.pid, input->queues_timeout_ms);
        if (r < 0)
            return error_set(error, r, "the old worker's queues will not leave the GPU: %m; see `dmesg`");
    }
    /* KFD frees the buffers after the queues, and until then they count against the next worker. What a process of the
     * tenant's keeps stays charged. */
    struct backoff backoff = backoff_start(BUFFERS_MS, LONGEST_PAUSE_MS);
    while ((has_buffers(host, input->lease_id) || has_doorbells(host, input)) && backoff_wait(&backoff))
        continue;
    /* A living worker's registry is not counted. */
    result->doorbells_kept = !(exited || process_wait(worker, 0)) || has_doorbells(host, input);
    return 0;
}

const struct task_kind stop_worker_task = {.what = "ending a worker",
                                           .input_size = sizeof(struct stop_worker_input),
                                           .result_size = sizeof(struct stop_worker_result),
                                           .work = work};
