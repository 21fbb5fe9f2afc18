#include "daemon/tasks/disk/history_tasks.h"

#include "common/base/scope.h"
#include "daemon/store/history_trim.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>

static int trim(const struct host *host, const void *max_bytes, void *out, struct error *error)
{
    const char *directory = host->options.history_directory;
    int r = history_tidy(directory, *(const uint64_t *)max_bytes);

    (void)out;
    return r < 0 ? error_set(error, r, "cannot keep the history in %s within HistorySize=: %m", directory) : 0;
}

const struct task_kind history_trim_task = {
    .what = "trimming the history", .input_size = sizeof(uint64_t), .work = trim};

static int send_answer(const struct host *host, const void *in, void *result, struct error *error)
{
    const struct history_send_input *input = in;
    char buffer[HISTORY_PIPE_BYTES / 4];
    AUTO_FCLOSE FILE *out = fdopen(fcntl(input->pipe, F_DUPFD_CLOEXEC, 0), "w");

    (void)result;
    if (!out)
        return error_set(error, -errno, "cannot send the history: %m");
    (void)signal(SIGPIPE, SIG_IGN);
    (void)setvbuf(out, buffer, _IOFBF, sizeof(buffer));
    history_answer(host->options.history_directory, &input->question, out);
    return 0;
}

const struct task_kind history_send_task = {
    .what = "sending the history", .input_size = sizeof(struct history_send_input), .work = send_answer};
