/* A pidfd refers to one process even after its pid has been used again, so processes are signalled only through one.
 * Failures are a negative errno. Nothing here reads /proc, so the event loop may call it. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

int process_open(pid_t pid);
int process_signal(int pidfd, int signal);

/* True when the process has exited within the time. */
bool process_wait(int pidfd, int timeout_ms);
