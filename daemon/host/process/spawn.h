/* Starts the daemon's children. A child has default signal handling, a session of its own, and no descriptor above 2
 * but those that it is given. With a `cgroup` other than -1 it starts there. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

/* Like fork. The child must leave by _exit or exec. Negative entries in `keep` are passed over. */
pid_t spawn(int cgroup, const int *keep, size_t keep_count);

/* Closes every other descriptor above 2, or exits. */
void close_all_but(const int *keep, size_t keep_count);

enum {
    SPAWN_FIRST_FD = 3
};

/* Runs this program afresh, which tells from arguments[0] what it is to be. A child that lives for days must not have
 * the daemon's memory, with every lease's token. It gets `fds` from SPAWN_FIRST_FD on. */
pid_t spawn_self(int cgroup, const char *const *arguments, const int *fds, size_t fd_count);

/* Closes `fds` without waiting. The last close of a lingering socket takes as long as its owner likes, but not in a
 * process that is exiting, so a child takes the last copies. `fds` has room for one more. */
void close_in_child(int cgroup, int *fds, size_t count);
