/* The seccomp filter that a worker installs once its devices are open. It leaves the calls that serving a client needs;
 * the worker can then open no file, start no process and map no code. */
#pragma once

#include "common/base/error.h"

#include <stdbool.h>

struct syscall_filter {
    int socket;       /* the client's; -1 for none */
    int fd_filter;    /* the socket of fd_filter.h, the only other one that may carry messages; 0 for none */
    bool user_queues; /* the DRM calls for direct doorbells */
};

/* Applies to every thread, and cannot be undone. Any other call then fails with EPERM, and the kernel's audit log
 * records it. */
int syscall_filter_install(const struct syscall_filter *syscall_filter, struct error *error);
