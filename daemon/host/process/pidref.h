/* A pidref names one process for the length of a boot. Unlike a pidfd it is plain data, so it can be stored or given
 * to a child, and turned back into a pidfd later. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct pidref {
    pid_t pid; /* 0 for none */
    uint64_t identity;
};

int pidref_make(pid_t pid, int pidfd, struct pidref *pidref);

/* Returns a pidfd, or -ESRCH once the process has exited. It may read /proc. */
int pidref_open(const struct pidref *pidref);

/* The same for the event loop: it reads nothing in /proc. Unless pidrefs_are_exact, which is known after the first
 * call, the pidfd may be that of a later process with the same pid. */
int pidref_open_quickly(const struct pidref *pidref);
bool pidrefs_are_exact(void);
