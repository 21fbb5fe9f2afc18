/* The exit status of a process that is not our child, as far as the kernel still has it: until the parent has waited
 * for the process, and since Linux 6.15 for as long as a pidfd is open. The event loop may call this, because a process
 * that has exited holds no lock. */
#pragma once

#include <sys/types.h>

/* As wait(2) gives it, or -1 if the process still runs or the status is not known. */
int process_exit_status(pid_t pid, int pidfd);
