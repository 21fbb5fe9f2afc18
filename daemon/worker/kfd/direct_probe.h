/* Finds the GPUs on which a client can have a direct doorbell. A doorbell page that cannot be shared shows that only by
 * SIGBUS at the first touch, so each GPU whose driver offers DRM user queues is tried in a child process. */
#pragma once

#include "daemon/worker/kfd/kfd.h"

/* Sets `direct` for each GPU that passes. It forks and opens devices: call it before any thread, queue or system call
 * filter exists. */
void direct_probe(struct kfd *kfd);
