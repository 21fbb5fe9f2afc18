/* Whether a process is in a container, and whose login it descends from. /proc/PID/ns and /proc/PID/root wait for
 * the process's exec lock, which the process can hold for as long as its own FUSE server likes. Nothing read here
 * takes that lock, so the event loop may call this. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct process_origin {
    bool other_pids, other_users; /* its pid and user namespaces are not the daemon's */
    uid_t login;                  /* whose login it descends from; 0 for none, or if both of the above are false */
};

/* A process that has gone counts as in another pid namespace. */
struct process_origin origin_read(pid_t pid, int pidfd);
