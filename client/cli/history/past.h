/* The leases of the history, as the reader gives them to a visitor. Strings are NULL where the record has none. */
#pragma once

#include "client/ipc/connection.h"
#include "proto/json_scan.h"

struct past_gpu {
    const char *id;
    const char *pci;
    int partition;            /* -1 for a whole GPU */
    double share;             /* of the whole GPU */
    const char *cleaned;      /* how it was cleaned after the lease */
    const char *remark;       /* what that cleaning fell short of */
    const char *quarantine;   /* why it was quarantined */
    const char *drain;        /* the fault of its memory that it was drained for */
    uint64_t handled_at;      /* when the last of those happened */
    struct json_span receipt; /* from the grant */
};

enum past_state {
    PAST_ENDED,
    PAST_RUNNING,
    PAST_REBOOTED,   /* its boot ended first */
    PAST_UNRECORDED, /* it is gone, and the history does not say when it went */
};

struct past_lease {
    uint64_t id;
    uint64_t inside;
    enum past_state state;
    uint64_t since_at;
    uint64_t until_at; /* without a recorded end, the last time that it can be taken to have run */
    uint64_t held_ms;  /* not the difference of those two, if the clock was set in between */
    uint64_t used_ms;
    uint64_t exit_status; /* as a shell gives it */
    uint64_t signal;      /* that killed the command, or 0 */
    bool has_used_ms, has_exit_status;
    int64_t uid; /* -1 for a service and a pod */
    const char *user;
    const char *kube_namespace;
    const char *claim;
    size_t pod_count;
    const char **pods; /* the one that it was made for, then those that joined */
    const char *kind;
    const char *note;
    const char *command;
    const char *cause;
    const char *reason;
    const char *boot;
    size_t gpu_count;
    struct past_gpu *gpus;
};

/* Arguments last only for the call. Any of the functions may be NULL. */
struct past_visitor {
    void *context;
    /* In order of their start. A lease that outlasts about a thousand later ones comes at its end instead. */
    void (*lease)(void *context, const struct past_lease *lease);
    /* A cleaning, a quarantine or a drain that follows no known lease. */
    void (*upkeep)(void *context, const struct past_gpu *gpu);
    /* That user's records up to `at` were dropped for room. Without uid and user, they are the upkeep's. */
    void (*trimmed)(void *context, int64_t uid, const char *user, uint64_t at);
};

struct past {
    /* The caller's to set. */
    const Wire__Status *status; /* says which leases run; may be NULL */
    uint64_t asked_at;          /* when the status was asked for, which is before the history was */

    bool own_only; /* the caller is no admin, and sees only the leases of `uid` */
    uint32_t uid;
    uint64_t first_at; /* of the oldest record; 0 for none */
    uint64_t skipped_lines;
    bool withheld; /* the one lease that was asked for is somebody else's */
};
