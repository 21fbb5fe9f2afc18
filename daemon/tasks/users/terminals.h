/* The task that writes a notice to a user's terminals, as wall does. It has no result. */
#pragma once

#include "daemon/tasks/common/task.h"

struct terminals_input {
    uid_t uid;
    char only[16]; /* the name of one terminal in /dev/pts, or "" for all */
    char text[960];
};

extern const struct task_kind terminals_task;
