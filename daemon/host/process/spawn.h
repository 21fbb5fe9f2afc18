#pragma once

#include <stddef.h>
#include <sys/types.h>

/* Like fork, but the child starts in `cgroup` (unless that is -1), with default signal handling and no descriptors
 * above 2 but `keep`. It must leave by _exit or exec, and must not log. Negative entries in `keep` are passed over. */
pid_t spawn(int cgroup, const int *keep, size_t keep_count);
