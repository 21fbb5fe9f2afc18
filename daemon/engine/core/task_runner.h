/* Whatever can block runs in a forked helper, with a deadline. The helper sees the daemon's memory as it was at the
 * fork and answers through `data`, which the two share. */
#pragma once

#include "daemon/daemon.h"

struct task_kind {
    const char *what; /* "the cleaner" */
    size_t data_size;
    int (*work)(const struct server *server, void *data, struct error *error);

    /* In the daemon, exactly once. After a `failure`, data holds whatever the helper got to. */
    void (*done)(struct server *server, void *data, const char *failure);

    /* Optional: what the helper goes on to do after a success, for as long as it likes and beyond the daemon's life. */
    void (*stay)(const struct server *server, const void *data);
};

/* `data` starts as `input` followed by zeroes. Returns the helper's pid; if it cannot start, `done` comes later. */
pid_t task_start(struct server *server, const struct task_kind *kind, const void *input, size_t input_size,
                 uint64_t timeout_ms);

/* For `done`. The host was short of processes or memory, or the helper was killed. That says nothing against a GPU,
 * and the work may be started again at once, as `done` has come after a pause. */
static inline bool task_was_interrupted(const struct server *server, const char *failure)
{
    return failure == server->interruption.text;
}

/* The same, for a helper that is to have one more of the daemon's descriptors. */
pid_t task_start_with(struct server *server, const struct task_kind *kind, const void *input, size_t input_size,
                      uint64_t timeout_ms, int fd);

/* At exit: `done` is not called. */
void tasks_abandon(struct server *server);
