/* One record of the history, and its form on disk: a line of JSON, as gpuvalet-history(5) describes it. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum history_event {
    HISTORY_GRANT,
    HISTORY_END,
    HISTORY_JOIN, /* of a pod, to a claim's lease */
    HISTORY_CLEAN,
    HISTORY_QUARANTINE,
    HISTORY_EXIT, /* of a command that outlived its lease's end */
    HISTORY_DRAIN /* for a fault of the GPU's memory */
};

struct history_gpu {
    const char *id; /* as numbered then */
    const char *pci;
    int partition;                   /* -1 for an unpartitioned GPU */
    uint32_t partitions;             /* how many the GPU is split into; 0 or 1 when whole */
    const ProtobufCMessage *receipt; /* GRANT: its GpuReceipt; else NULL */
};

struct history_entry {
    enum history_event event;
    uint64_t time_ms;   /* since 1970 */
    uint64_t uptime_ms; /* on a clock that nobody sets */
    uint64_t held_ms;   /* END: how long the lease lasted, by that clock */
    bool has_used_ms;
    uint64_t used_ms; /* END: how long its GPUs ran work */
    size_t gpu_count;
    const struct history_gpu *gpus;
    uint64_t lease;    /* unique within a boot; for a clean, a quarantine or a drain, the lease before it, or 0 */
    uint64_t since_ms; /* GRANT, JOIN and END: when the lease began */
    uint64_t inside;   /* the reservation whose GPUs it used, or 0 */
    int64_t uid;       /* -1 for a service and a pod */
    const char *user;
    char kube_namespace[64]; /* or "" */
    const char *pod, *claim; /* or NULL */
    const char *kind;
    const char *note;
    const char *command; /* or NULL */
    bool exited;         /* END and EXIT: the command's status is known */
    int exit_status;     /* as wait(2) gives it */
    const char *result;  /* END: the cause. CLEAN: "firmware", "none" or "off" */
    const char *reason;
};

/* The caller frees the line. NULL without memory. */
char *history_line(const struct history_entry *entry, const char *boot);
