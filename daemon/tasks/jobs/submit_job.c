#include "daemon/tasks/jobs/submit_job.h"

#include "common/base/file.h"
#include "common/base/scope.h"
#include "daemon/host/process/pidfd.h"
#include "daemon/store/protobuf.h"
#include "daemon/tasks/jobs/sandbox.h"
#include "daemon/tasks/jobs/unit.h"

#include <grp.h>
#include <pwd.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>

enum {
    CPUS_MAX = 8192,
    IOPRIO_WHO_PROCESS = 1
};

/* A Launch, and what it points to. */
struct submitter {
    Stored__Launch launch;
    char slice[SLICE_NAME_SIZE];
    uint64_t limits[2 * RLIM_NLIMITS];
    unsigned long cpus[CPUS_MAX / LONG_WIDTH];
    gid_t listed_groups[JOB_GROUPS_MAX];
};

static int read_scheduling(pid_t pid, struct submitter *submitter)
{
    Stored__Launch *launch = &submitter->launch;
    struct sched_param parameters;
    long cpu_bytes = syscall(SYS_sched_getaffinity, pid, sizeof(submitter->cpus), submitter->cpus);

    launch->scheduler = sched_getscheduler(pid);
    launch->io_priority = (int32_t)syscall(SYS_ioprio_get, IOPRIO_WHO_PROCESS, pid);
    if (cpu_bytes < 0 || launch->scheduler < 0 || launch->io_priority < 0 || sched_getparam(pid, &parameters) < 0)
        return -errno;
    launch->cpus = (ProtobufCBinaryData){(size_t)cpu_bytes, (uint8_t *)submitter->cpus};
    launch->priority = parameters.sched_priority;
    errno = 0;
    launch->nice = getpriority(PRIO_PROCESS, (id_t)pid);
    return -errno;
}

static int read_limits(pid_t pid, struct submitter *submitter)
{
    Stored__Launch *launch = &submitter->launch;
    char text[32];
    uint64_t login;

    launch->limits = submitter->limits;
    for (unsigned resource = 0; resource < RLIM_NLIMITS; resource++) {
        struct rlimit limit;

        if (prlimit(pid, resource, NULL, &limit) < 0)
            return -errno;
        launch->limits[launch->n_limits++] = limit.rlim_cur;
        launch->limits[launch->n_limits++] = limit.rlim_max;
    }
    if (file_read_number(&login, "/proc/%d/loginuid", pid) == 0 && login != UINT32_MAX)
        WIRE_SET(launch, login_uid, (uint32_t)login);

    int r = (int)file_read(text, sizeof(text), "/proc/%d/oom_score_adj", pid);
    launch->oom_score_adjust = (int32_t)strtol(text, NULL, 10);
    return r < 0 ? r : read_scheduling(pid, submitter);
}

static int read_process(const struct submit_job_input *input, struct submitter *submitter, struct error *error)
{
    pid_t pid = input->submitter.pid;
    AUTO_CLOSE int pidfd = pidref_open(&input->submitter);
    char status[PROC_STATUS_SIZE];
    int r = pidfd < 0 ? pidfd : read_limits(pid, submitter);

    r = r < 0 ? r : (int)file_read(status, sizeof(status), "/proc/%d/status", pid);
    if (r < 0)
        return error_set(error, r, "cannot read the limits of the submitting process: %m");
    submitter->launch.umask = (uint32_t)status_number(status, "Umask", 8) & 0777;
    r = sandbox_check(pid, input->uid, input->groups[0], status, submitter->slice, error);
    /* Checked last: if the process has exited, what was read may have been another's. */
    return r == 0 && process_wait(pidfd, 0) ? error_set(error, -ESRCH, "the submitting process has exited") : r;
}

/* Of the submitter's groups, those that the directory lists can be checked again when the job starts. */
static int read_account(const struct submit_job_input *input, struct submitter *submitter, struct error *error)
{
    Stored__Launch *launch = &submitter->launch;
    const struct passwd *account = getpwuid(input->uid);
    int count = JOB_GROUPS_MAX;

    if (!account || getgrouplist(account->pw_name, account->pw_gid, submitter->listed_groups, &count) < 0)
        return error_set(error, -EPERM, "cannot look up the account of uid %u and its groups: leave out --detach",
                         input->uid);
    launch->user = account->pw_name;
    launch->listed_groups = submitter->listed_groups;
    for (int i = 0; i < count; i++)
        for (size_t k = 0; k < input->group_count; k++)
            if (submitter->listed_groups[i] == input->groups[k]) {
                launch->listed_groups[launch->n_listed_groups++] = input->groups[k];
                break;
            }
    return 0;
}

static int store(const struct host *host, const struct submit_job_input *input, const Stored__Launch *launch)
{
    AUTO_CLOSE int folder = job_folder_open(host->options.history_directory);
    AUTO_FREE uint8_t *bytes = malloc(stored__launch__get_packed_size(launch));

    if (folder < 0 || !bytes)
        return bytes ? folder : -ENOMEM;

    int r = job_file_write(folder, input->id, JOB_WAITING, bytes, stored__launch__pack(launch, bytes));
    return r < 0 ? r : job_file_write(folder, input->id, JOB_RECORD, input->record, input->record_size);
}

static int work(const struct host *host, const void *in, void *out, struct error *error)
{
    const struct submit_job_input *input = in;
    struct submit_job_result *result = out;
    struct submitter submitter = {.launch = STORED__LAUNCH__INIT};
    Stored__Launch *launch = &submitter.launch;
    int r = unit_check_host(host, error);

    r = r < 0 ? r : read_process(input, &submitter, error);
    r = r < 0 ? r : read_account(input, &submitter, error);
    result->denied = r == -EPERM;
    if (r < 0)
        return r;
    launch->uid = input->uid;
    launch->gid = input->groups[0];
    launch->n_groups = input->group_count - 1;
    launch->groups = (uint32_t *)input->groups + 1;
    launch->slice = submitter.slice;
    launch->log = (char *)input->log;
    launch->command = (ProtobufCBinaryData){input->command_size, (uint8_t *)input->command};
    r = store(host, input, launch);
    return r < 0 ? error_set(error, r, "cannot store the job in %s: %m. Tell an admin", host->options.history_directory)
                 : 0;
}

const struct task_kind submit_job_task = {.what = "taking in a detached job",
                                          .input_size = sizeof(struct submit_job_input),
                                          .result_size = sizeof(struct submit_job_result),
                                          .work = work};
