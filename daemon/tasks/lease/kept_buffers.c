#include "daemon/tasks/lease/kept_buffers.h"

#include "common/base/backoff.h"
#include "common/base/scope.h"
#include "daemon/host/holders/holders.h"
#include "daemon/host/holders/memory_records.h"
#include "daemon/host/process/cgroup_limits.h"
#include "daemon/host/process/pidfd.h"
#include "daemon/policy/tenant_id.h"

#include <errno.h>
#include <signal.h>

enum {
    LONGEST_PAUSE_MS = 256
};

static bool has_lease_on(const struct kept_input *input, uint64_t tenant, uint32_t gpu_id)
{
    for (size_t i = 0; i < input->lease_count; i++)
        if (input->leases[i].tenant == tenant && input->leases[i].gpu_id == gpu_id)
            return true;
    return false;
}

static int find_overdue(const struct kept_input *input, const struct memory_record *record, struct inodes *overdue)
{
    if (record->label.lease >= input->next_lease_id)
        return 0;
    for (const uint32_t *gpu_id = input->fenced; gpu_id < input->fenced + input->fenced_count; gpu_id++) {
        if (has_lease_on(input, record->label.tenant, *gpu_id))
            continue;
        for (size_t i = 0; i < record->count; i++)
            if (record->entries[i].gpu_id == *gpu_id && inodes_add(overdue, record->entries[i].inode) < 0)
                return -ENOMEM;
    }
    return 0;
}

static bool any_is_overdue(const struct kept_input *input, const struct memory_records *records)
{
    AUTO_INODES struct inodes overdue = {0};

    for (size_t i = 0; i < records->count && overdue.count == 0; i++)
        (void)find_overdue(input, &records->list[i], &overdue);
    return overdue.count > 0;
}

static int count_buffers(const struct host *host, const void *input, void *out, struct error *error)
{
    struct kept_count_result *result = out;
    AUTO_MEMORY_RECORDS struct memory_records records = {0};
    int r = memory_records_read(host->options.memory_directory, &records);

    if (host_has_gate(host))
        cgroup_limits_prune(host->cgroup_root, host->helpers_cgroup);
    if (r == 0)
        r = memory_records_drop_freed(&records);
    /* Where nobody is fenced there may be no debugfs, and a charge that never ended would be worse than none. */
    if (r == -ENOENT && !host_has_gate(host))
        for (r = 0; (size_t)r < records.count; r++)
            records.list[r].count = 0;
    if (r >= 0)
        r = memory_records_settle(host->options.memory_directory, &records);
    if (r < 0)
        return error_set(error, r, "cannot count the buffers that have outlived their leases: %m");
    *result = (struct kept_count_result){r > 0, any_is_overdue(input, &records)};
    return 0;
}

const struct task_kind kept_count_task = {.what = "counting kept memory",
                                          .input_size = sizeof(struct kept_input),
                                          .result_size = sizeof(struct kept_count_result),
                                          .work = count_buffers};

/* Another user's process, or an exempt one, is left for the hand-over to name. */
static bool signal_keepers(const struct host *host, const struct kept_input *input, const struct memory_record *record,
                           struct kept_signal_result *result)
{
    struct holder_filter filter = holder_filter_of_user(tenant_id_uid(record->label.tenant));
    const struct holder_search search = {.gate = &host->gate, .filter = &filter};
    AUTO_INODES struct inodes overdue = {0};
    struct process process;
    bool found = false;

    if (find_overdue(input, record, &overdue) < 0 || overdue.count == 0)
        return false;
    for (pid_t pid = 0; (pid = dmabufs_next_keeper(&overdue, pid));) {
        if (process_read(pid, &process) < 0 || holder_classify(&search, &process) != HOLDER_TENANTS)
            continue;
        if (!input->signal)
            return true;
        found = true;

        AUTO_CLOSE int pidfd = process_pin(&process);
        if (pidfd < 0 || process_signal(pidfd, input->signal) < 0)
            continue;
        process_signal(pidfd, SIGCONT);
        if (!result->lease) {
            result->process = process;
            result->lease = record->label.lease;
        }
    }
    return found;
}

static int signal_and_wait(const struct host *host, const void *in, void *out, struct error *error)
{
    const struct kept_input *input = in;
    struct kept_signal_result *result = out;
    AUTO_MEMORY_RECORDS struct memory_records records = {0};
    bool found = false;
    int r = memory_records_read(host->options.memory_directory, &records);

    if (r < 0 || (r = memory_records_drop_freed(&records)) < 0)
        return error_set(error, r, "cannot tell which buffers have outlived their leases: %m");
    for (size_t i = 0; i < records.count; i++)
        found |= signal_keepers(host, input, &records.list[i], result);

    /* Nothing tells when a dma-buf goes. */
    struct backoff backoff = backoff_start(input->grace_ms, LONGEST_PAUSE_MS);
    while (found && memory_records_drop_freed(&records) == 0 && any_is_overdue(input, &records) &&
           backoff_wait(&backoff))
        continue;
    result->found = found;
    return 0;
}

const struct task_kind kept_signal_task = {.what = "ending the processes that keep VRAM",
                                           .input_size = sizeof(struct kept_input),
                                           .result_size = sizeof(struct kept_signal_result),
                                           .work = signal_and_wait};
