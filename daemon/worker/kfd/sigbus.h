/* Keeps the process alive through a reset. Linux 7.3 unmaps KFD's doorbells and its HDP flush register for good as a
 * reset begins (amdgpu_amdkfd_clear_kfd_mapping), and only later signals the reset event. A ring in between would be a
 * SIGBUS. Here it goes to ordinary memory instead, and the event reports the reset as on any other kernel. */
#pragma once

#include "daemon/worker/kfd/kfd.h"

/* `kfd` must last until the process exits. Any other SIGBUS still kills. */
int sigbus_handle(const struct kfd *kfd, struct error *error);
