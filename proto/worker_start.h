/* How gpuvaletd starts a worker. It queues one `struct worker_start` on a socket, puts that socket and the other
 * descriptors at the numbers below, and executes `gpuvalet-worker WORKER_PROTOCOL`. The worker writes one
 * `struct worker_start_reply`: when it is ready for its client, when its scrub command is done, or when it has failed.
 *
 * During an upgrade a daemon can execute a worker of another release. So change WORKER_PROTOCOL with any change to this
 * file or to scrub_command.h. A worker that is given another argument opens no device: it writes a sentence, shorter
 * than any reply, to WORKER_REPLY_FD and exits with WORKER_EXIT_OTHER_VERSION. That refusal must never change. Workers
 * that are already running have no further use for this protocol. */
#pragma once

#include "common/base/error.h"
#include "proto/scrub_command.h"

#include <sysexits.h>

#define WORKER_PROTOCOL "--protocol=1"

enum {
    WORKER_SOCKET_FD = 3,      /* carries the start message, and then the client's requests */
    WORKER_REPLY_FD = 4,       /* a pipe */
    DOORBELL_REGISTRY_FD = 5,  /* with `direct_doorbells` */
    TIMESLICE_COMMANDS_FD = 6, /* with `timesliced`, like the next */
    TIMESLICE_REPORTS_FD = 7,
    USAGE_TABLE_FD = 8, /* with `accounted`, like the next */
    MEMORY_RECORD_FD = 9,
    WORKER_FDS_END,
};

enum {
    WORKER_START_GPUS_MAX = 512,
    WORKER_EXIT_OTHER_VERSION = EX_OSERR, /* daemons of every release try again later, and blame no GPU */
};

enum worker_mode {
    WORKER_SERVE, /* the client of a brokered lease */
    WORKER_SCRUB, /* runs `command` on the first GPU, and exits */
};

/* A limit of 0 means the worker's default. */
struct worker_limits {
    uint64_t vram_bytes; /* on each GPU */
    uint64_t host_bytes;
    uint64_t queues;     /* of each engine on each GPU */
    uint32_t host_gpus;  /* each needs memory kept free for its scrub */
    bool shared;         /* other users may get the same GPU */
    bool integrated;     /* the GPU is an APU */
    bool client_limited; /* the client's cgroup limits its memory or CPU */
};

struct worker_start {
    enum worker_mode mode;

    /* For WORKER_SCRUB. */
    enum scrub_command command;
    uint32_t pattern; /* the canary's */

    /* For WORKER_SERVE. */
    uint32_t usage_row; /* in the usage table, with `accounted` */
    struct worker_limits limits;
    bool accounted, direct_doorbells, timesliced;

    uint32_t gpu_count;
    uint32_t gpu_ids[WORKER_START_GPUS_MAX]; /* KFD's */
};

struct worker_start_reply {
    int64_t result; /* 0, or a negative errno that `error` explains */
    struct scrub_counts found;
    struct error error;
};

/* The daemon calls this before the worker exists, on its own end of the socket. */
int worker_start_send(int socket, const struct worker_start *start);
int worker_start_receive(struct worker_start *start, struct error *error);

/* `found` may be NULL. */
void worker_reply_send(int fd, int result, const struct scrub_counts *found, const struct error *error);

/* Returns the worker's result. Otherwise -ECHILD if it ended without a reply, and -EPROTONOSUPPORT if it is of another
 * release. `found` may be NULL. */
int worker_reply_receive(int fd, struct scrub_counts *found, struct error *error);

/* What both sides say of a worker of another release. */
#define WORKER_OTHER_VERSION \
    "gpuvaletd and gpuvalet-worker are from different releases; finish the upgrade and restart gpuvaletd"
