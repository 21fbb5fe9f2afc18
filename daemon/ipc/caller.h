/* Who is at the other end of a connection, as the kernel saw it at connect. */
#pragma once

#include "daemon/config/config.h"
#include "daemon/host/process/origin.h"

struct caller {
    pid_t pid;
    int pidfd;
    struct process_origin origin;
    struct credentials who;
};

/* -ESRCH or -EINVAL when the process has exited. The caller is freed also after a failure. */
int caller_read(int socket, struct caller *caller);
void caller_free(struct caller *caller);

/* The process can stall this call. So ask only about an admin, or about root with the host's pids and users, which
 * could as well send the daemon SIGSTOP. */
bool caller_is_in_container(const struct caller *caller);
