/* Whether a process is in a container, and whose login it descends from. /proc/PID/ns and /proc/PID/root wait for the
 * process's exec lock, which it can hold for as long as a FUSE server of its own likes. What is read here takes no lock
 * of that process's, so the event loop may ask. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct process_origin {
    bool other_pids, other_users; /* namespaces, than ours */
    uid_t login;                  /* with either of those, else 0; also 0 when it has none */
};

/* A process that has gone counts as in another pid namespace. */
struct process_origin origin_read(pid_t pid, int pidfd);
