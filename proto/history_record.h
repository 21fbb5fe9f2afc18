/* Parses one line of the history, for both the daemon and the command. Unknown keys are skipped, so that a newer daemon
 * may add some. */
#pragma once

#include "proto/json_scan.h"

enum {
    HISTORY_FORMAT_VERSION = 1,
    RECORD_GPUS_MAX = 512
};

enum record_event {
    RECORD_UNKNOWN, /* a newer daemon's */
    RECORD_GRANT,
    RECORD_END,
    RECORD_CLEAN,
    RECORD_QUARANTINE,
    RECORD_DRAIN,
    RECORD_EXIT,     /* of a command that outlived its lease's end */
    RECORD_JOIN,     /* of a pod, to a claim's lease */
    RECORD_TRIMMED,  /* its owner's records up to this one were dropped for room */
    RECORD_MARK,     /* stands in for the first record, or a boot's last, where that is left out */
    RECORD_DIGEST,   /* ends a digest */
    RECORD_WITHHELD, /* the lease that was asked for is somebody else's */
    RECORD_DONE,     /* ends an answer */
};

struct record_gpu {
    struct json_span id, pci;
    struct json_span receipt; /* a whole value */
    int partition;            /* -1 for a whole GPU */
    uint64_t partitions;
};

/* Numbers that are absent are 0. The spans point into the line. */
struct record {
    enum record_event event;
    uint64_t at, uptime_ms;
    uint64_t lease, since_at, held_ms, inside;
    uint64_t used_ms, exit_status, signal;
    bool has_held_ms, has_used_ms, has_exit_status;
    int64_t uid; /* -1 for none */
    uint64_t bytes, skipped_lines;
    struct json_span boot, user, kind, note, command, result, reason;
    struct json_span kube_namespace, pod, claim;
    size_t gpu_count;
    struct record_gpu gpus[RECORD_GPUS_MAX]; /* last, as only those in use are set */
};

const char *record_event_name(enum record_event event);

/* It says what became of a GPU, and belongs with the leases that had the GPU since its last clean. */
static inline bool record_is_outcome(const struct record *record)
{
    return record->event == RECORD_CLEAN || record->event == RECORD_QUARANTINE || record->event == RECORD_DRAIN;
}

/* False for a line that is damaged, or of a newer version. */
bool record_parse(struct json_span line, struct record *record);
