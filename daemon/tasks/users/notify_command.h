/* The task that runs the admin's NotifyCommand= for one notice. The command gets the notice on its standard input and
 * the rest in its environment, and no shell is involved. It has no result. */
#pragma once

#include "daemon/config/config.h"
#include "daemon/tasks/common/task.h"

enum {
    NOTIFY_COMMAND_SECONDS = 30, /* after which systemd ends it */
    NOTIFY_COMMAND_TIMEOUT_MS = (NOTIFY_COMMAND_SECONDS + 10) * 1000
};

/* The texts are raw: the task spells out their control characters. */
struct notify_command_input {
    char program[CONFIG_PATH_SIZE];
    char event[16];
    uid_t uid;
    char user[128];
    uint64_t lease_id;
    char gpus[256];
    char note[256];
    char text[960];
};

extern const struct task_kind notify_command_task;
