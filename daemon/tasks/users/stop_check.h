/* The task that finds out whether a signal has stopped a process, as Ctrl-Z does. Its input is the pid, and its result
 * a bool. The process can stall that read of /proc. */
#pragma once

#include "daemon/tasks/common/task.h"

extern const struct task_kind stop_check_task;
