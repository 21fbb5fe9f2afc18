#include "daemon/tasks/jobs/start_job.h"

#include "common/base/scope.h"
#include "daemon/host/process/pidfd.h"
#include "daemon/store/job_files.h"
#include "daemon/tasks/jobs/unit.h"

#include <limits.h>

static int start(struct unit *unit, const struct host *host, const struct start_job_input *input,
                 struct start_job_result *result, struct error *error)
{
    static char launcher[] = GPUVALET_LIBEXECDIR "/gpuvalet-job";
    char directory[PATH_MAX];
    struct job_file_name id = job_file_name(input->id, JOB_RECORD);
    AUTO_CLOSE int folder = realpath(host->options.history_directory, directory) ? job_folder_open(directory) : -errno;
    void *launch = NULL;
    int r = folder < 0 ? folder : job_file_read(folder, input->id, JOB_WAITING, &stored__launch__descriptor, &launch);

    if (r == -ENOENT) /* an earlier attempt got further than it knew */
        return 0;
    result->hopeless = r == -EBADMSG;
    if (r < 0)
        return error_set(error, r, "cannot read the job's command in %s: %m", host->options.history_directory);
    r = unit_start(unit, ((Stored__Launch *)launch)->slice, (char *[]){launcher, directory, id.text}, input->grace_ms,
                   error);
    protobuf_c_message_free_unpacked(launch, NULL);
    return r;
}

static int work(const struct host *host, const void *in, void *out, struct error *error)
{
    const struct start_job_input *input = in;
    struct start_job_result *result = out;
    __attribute__((cleanup(unit_close))) struct unit unit;
    struct unit_state state = {0};
    int r = unit_open(&unit, host, input->id, error);

    result->hopeless = r == -ENOTSUP;
    r = r < 0 ? r : start(&unit, host, input, result, error);
    while (r == 0 && (r = unit_read(&unit, &state, error)) == 0 && state.starting)
        unit_pause(&unit);
    if (r < 0 || !state.pid)
        return r;

    /* systemd names the pid until it reaps the process, so a second look shows that the pidfd is the right one. */
    AUTO_CLOSE int pidfd = process_open(state.pid);
    r = unit_read(&unit, &state, error);
    if (r == 0 && state.pid && pidfd >= 0 && pidref_make(state.pid, pidfd, &result->process) < 0)
        result->process = (struct pidref){0};
    return r;
}

const struct task_kind start_job_task = {.what = "starting a detached job",
                                         .input_size = sizeof(struct start_job_input),
                                         .result_size = sizeof(struct start_job_result),
                                         .work = work,
                                         .shares_helper = true};
