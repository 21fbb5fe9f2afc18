#include "daemon/tasks/lease/power_lock.h"

#include "common/base/scope.h"
#include "daemon/host/process/cgroup.h"
#include "daemon/host/process/pidfd.h"
#include "daemon/host/process/pidref.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

enum {
    KEEPER_EXIT_MS = 10000
};

static int stop_keeper(const struct pidref *pidref, struct error *error)
{
    AUTO_CLOSE int keeper = pidref_open(pidref);

    if (keeper >= 0 && process_signal(keeper, SIGKILL) == 0 && !process_wait(keeper, KEEPER_EXIT_MS))
        return error_set(error, -EBUSY, "the process that holds the power state (pid %d) will not end; see `dmesg`",
                         pidref->pid);
    return 0;
}

/* By GPU, as the lease's partition may have gone in a switch. */
static int restore_levels(const struct host *host, const struct power_input *input, bool for_good, struct error *error)
{
    int result = 0;

    for (const struct power_gpu *gpu = input->gpus; gpu < input->gpus + input->count; gpu++) {
        if (!gpu->device.gpu.usable)
            continue;

        int r = power_restore(host->options.root, host->options.power_directory, &gpu->device.gpu,
                              for_good && !gpu->keeps_saved_level, error);
        result = r < 0 ? r : result;
    }
    return result;
}

static int lock(const struct host *host, const void *in, void *report, struct error *error)
{
    const struct power_input *input = in;
    int r = stop_keeper(&input->keeper, error);

    for (const struct power_gpu *gpu = input->gpus; r == 0 && gpu < input->gpus + input->count; gpu++) {
        struct target target;

        if (!gpu->left_alone && target_open(&target, host, &gpu->device, NULL) == 0)
            r = power_lock(target.root, host->options.power_directory, target.gpu, target.partition, input->level,
                           !gpu->native, report, error);
    }
    return r;
}

static void keep(const struct host *host, const void *in)
{
    const struct power_input *input = in;
    AUTO_CLOSE int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    struct error error;

    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(nothing, fd);
    while (input->outlives_client)
        pause();

    AUTO_CLOSE int client = pidref_open(&input->client);
    while (client >= 0 && !process_wait(client, -1))
        continue;
    restore_levels(host, input, false, &error);
}

const struct task_kind power_lock_task = {.what = "setting the power state",
                                          .input_size = sizeof(struct power_input),
                                          .result_size = sizeof(struct power_report),
                                          .work = lock,
                                          .stay = keep,
                                          .program = POWER_KEEPER_NAME};

static int check(const struct host *host, const void *in, void *out, struct error *error)
{
    const struct power_input *input = in;
    struct power_check_result *result = out;
    AUTO_CLOSE int keeper = pidref_open(&input->keeper);

    (void)error;
    for (const struct power_gpu *gpu = input->gpus; gpu < input->gpus + input->count; gpu++) {
        struct target target;

        if (target_open(&target, host, &gpu->device, NULL) < 0)
            continue;
        if (keeper < 0 || power_needs_relock(target.root, target.gpu, &input->in_force))
            result->needs_lock = true;
        /* The kernel's lock goes with the old keeper, so the new keeper must take it wherever the old one had it. */
        else if (gpu->native || gpu_is_mi300_class(target.gpu))
            result->left_alone |= UINT64_C(1) << gpu_slot_of(gpu->device.slot);
    }
    return 0;
}

const struct task_kind power_check_task = {.what = "reading the power state",
                                           .input_size = sizeof(struct power_input),
                                           .result_size = sizeof(struct power_check_result),
                                           .work = check};

int power_unlock(const struct host *host, const struct power_input *input, struct error *error)
{
    int r = stop_keeper(&input->keeper, error);

    return r < 0 ? r : restore_levels(host, input, true, error);
}

static int unlock(const struct host *host, const void *input, void *out, struct error *error)
{
    (void)out;
    return power_unlock(host, input, error);
}

const struct task_kind power_unlock_task = {
    .what = "putting the power level back", .input_size = sizeof(struct power_input), .work = unlock};

static void end_if_stray(pid_t pid, int pidfd, const void *argument)
{
    const struct power_keepers *known = argument;
    struct process process;

    for (size_t i = 0; i < known->count; i++)
        if (known->pids[i] == pid)
            return;
    if (process_read(pid, &process) == 0 && strcmp(process.command, POWER_KEEPER_NAME) == 0 &&
        process_signal(pidfd, SIGKILL) == 0)
        process_wait(pidfd, KEEPER_EXIT_MS);
}

void power_keepers_end_strays(const struct host *host, const struct power_keepers *known)
{
    AUTO_CLOSE int tasks = cgroup_make(host->helpers_cgroup, TASKS_CGROUP);

    cgroup_for_each_process(host->cgroup_root, tasks, end_if_stray, known);
}
