/* Who had what, and how it was cleaned: kept across boots, bounded on disk. */
#pragma once

#include "common/probe/machine.h"

#include <protobuf-c/protobuf-c.h>
#include <stddef.h>

enum history_event {
    HISTORY_GRANT,
    HISTORY_END,
    HISTORY_CLEAN,
    HISTORY_QUARANTINE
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
    size_t gpu_count;
    const struct history_gpu *gpus;
    uint64_t lease;    /* unique within a boot; for a clean or a quarantine, the lease before it, or 0 */
    uint64_t since_ms; /* GRANT and END: when the lease began */
    uint64_t inside;   /* the reservation whose GPUs it used, or 0 */
    int64_t uid;       /* -1 for a service */
    const char *user;
    const char *kind;
    const char *note;
    const char *result; /* END: the cause. CLEAN: "firmware", "none" or "off" */
    const char *reason;
};

struct history;

int history_open(const char *directory, uint64_t max_bytes, struct history **history, struct error *error);
void history_set_size(struct history *history, uint64_t max_bytes);

/* Never waits for the disk. Returns the error of an earlier write, once. */
int history_append(struct history *history, const struct history_entry *entry);

/* Whether a reader would miss what just happened. A disk that is stuck makes it true for a moment only. */
bool history_is_catching_up(struct history *history);

/* An eventfd that counts the files that have become full, and at first those that were so already. */
int history_rotation_fd(const struct history *history);

const char *history_boot(const struct history *history);

void history_close(struct history *history);
