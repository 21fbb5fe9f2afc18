/* A detached job's transient service, over the system bus. The service stays after its process has exited, so that
 * systemd keeps the exit status for as long as the daemon is away. Everybody can read its properties, so they hold
 * nothing of the job's but its id. */
#pragma once

#include "daemon/tasks/common/task.h"

#include <systemd/sd-bus.h>

#define JOB_UNIT_PREFIX "gpuvalet-detached-"

struct unit {
    sd_bus *bus;
    char name[64];
    char *path;
    unsigned pause_ms;
};

struct unit_state {
    bool starting; /* systemd has yet to get to it */
    pid_t pid;     /* while its process lives */
    bool exited;
    int exit_status, signal; /* one of them is 0 */
    uint64_t exited_at;      /* since 1970 */
};

/* -ENOTSUP on a host without systemd. A recorded tree is such a host. */
int unit_check_host(const struct host *host, struct error *error);

/* Close the unit also after a failure. */
int unit_open(struct unit *unit, const struct host *host, uint64_t job_id, struct error *error);
void unit_close(struct unit *unit);

/* A unit that does not exist has a state of all zeros. */
int unit_read(struct unit *unit, struct unit_state *state, struct error *error);

/* For the scope or service that a job is submitted from: names a setting that limits its time or, if a BPF program sees
 * its packets, its network. `setting` is NULL if there is none. */
int unit_find_limit(const char *name, bool sees_packets, const char **setting, struct error *error);

/* Between two reads. It waits a little longer each time. */
void unit_pause(struct unit *unit);

/* Each does nothing if it has been done already. The command has three words. */
int unit_start(struct unit *unit, const char *slice, char **command, uint64_t grace_ms, struct error *error);
int unit_remove(struct unit *unit, struct error *error);

void unit_signal(struct unit *unit, int signal);
