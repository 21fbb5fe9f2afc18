#include "daemon/tasks/jobs/save_job.h"

#include "common/base/scope.h"
#include "daemon/tasks/jobs/unit.h"

static int remove_unit(const struct host *host, uint64_t id, struct error *error)
{
    __attribute__((cleanup(unit_close))) struct unit unit;
    int r = unit_open(&unit, host, id, error);

    if (r == -ENOTSUP)
        return 0;
    return r < 0 ? r : unit_remove(&unit, error);
}

static int store(int folder, const struct save_job_input *input)
{
    int r = input->marks_waiting ? job_file_mark_waiting(folder, input->id) : 0;

    if (input->marks_started)
        r = job_file_mark_started(folder, input->id);
    if (r < 0 && r != -ENOENT)
        return r;
    if (input->size)
        return job_file_write(folder, input->id, JOB_RECORD, input->record, input->size);
    if (unlinkat(folder, job_file_name(input->id, JOB_RECORD).text, 0) < 0)
        return errno == ENOENT ? 0 : -errno;
    return fsync(folder) < 0 ? -errno : 0;
}

static int work(const struct host *host, const void *in, void *out, struct error *error)
{
    const struct save_job_input *input = in;
    AUTO_CLOSE int folder = job_folder_open(host->options.history_directory);
    int r = folder < 0 ? folder : store(folder, input);

    (void)out;
    /* This works on a full disk too, and keeps a cancelled job from running after a reboot. */
    if (r < 0 && folder >= 0 && input->finished)
        job_file_mark_started(folder, input->id);
    if (r < 0)
        return error_set(error, r, "cannot store a job in %s/" JOBS_FOLDER ": %m", host->options.history_directory);
    if (!input->finished || (input->has_unit && (r = remove_unit(host, input->id, error)) < 0))
        return r;
    unlinkat(folder, job_file_name(input->id, JOB_WAITING).text, 0);
    unlinkat(folder, job_file_name(input->id, JOB_STARTED).text, 0);
    return 0;
}

const struct task_kind save_job_task = {
    .what = "storing a detached job", .input_size = sizeof(struct save_job_input), .work = work, .shares_helper = true};
