/* Whether a process is confined in a way that a service in its user's slice would not be. systemd starts a detached job
 * afresh, so such a process would get out by submitting one. */
#pragma once

#include "common/base/error.h"

#include <stdint.h>
#include <sys/types.h>

enum {
    PROC_STATUS_SIZE = 32768,
    SLICE_NAME_SIZE = 32
};

/* The number after "NAME:" in the text of /proc/PID/status, or UINT64_MAX. */
uint64_t status_number(const char *status, const char *name, int base);

/* -EPERM, with the reason, for a process that is confined or no longer has these ids. Otherwise it gives the user slice
 * that the process is in. */
int sandbox_check(pid_t pid, uid_t uid, gid_t gid, const char *status, char slice[SLICE_NAME_SIZE],
                  struct error *error);
