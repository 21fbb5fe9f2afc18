/* The task that reads one GPU's memory counts, unless the GPU sleeps. Its input is a `struct gpu`, and its result a
 * `struct memory_health`. */
#pragma once

#include "common/probe/memory_health.h"
#include "daemon/tasks/common/task.h"

extern const struct task_kind read_health_task;
