/* The tasks that read the history's files. Neither has a result. */
#pragma once

#include "daemon/store/history_answer.h"
#include "daemon/tasks/common/task.h"

/* Brings the files within a size, which is its input, as a uint64_t. Only one may run at a time. */
extern const struct task_kind history_trim_task;

enum {
    HISTORY_PIPE_BYTES = 256 << 10
};

/* Writes the answer to a pipe. A reader who gets no last line knows that the answer is not whole. */
struct history_send_input {
    int pipe;
    struct history_question question;
};
extern const struct task_kind history_send_task;
