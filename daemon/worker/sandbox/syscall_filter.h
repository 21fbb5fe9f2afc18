/* The system calls that are left to a worker once it has its devices. */
#pragma once

#include "common/base/error.h"

#include <stdbool.h>

struct sandbox {
    int socket;       /* the client's; -1 for none */
    int screen;       /* the only other one that may carry messages, see screen.h; 0 for none */
    bool user_queues; /* the DRM calls for direct doorbells */
};

/* For every thread, and for good. Any other call then fails with EPERM, and the kernel's audit log records it. */
int sandbox_close(const struct sandbox *sandbox, struct error *error);
