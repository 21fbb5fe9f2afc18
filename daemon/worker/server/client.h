/* All that the worker holds for its one client: the KFD context, and the client's buffers, queues and code objects.
 * Only the main thread uses it. The worker frees nothing at the end: the kernel does that when the process exits. */
#pragma once

#include "daemon/worker/code/object.h"
#include "daemon/worker/kfd/scratch.h"
#include "daemon/worker/relay/notifier.h"
#include "daemon/worker/relay/relay.h"
#include "daemon/worker/server/accounting.h"
#include "proto/doorbell_registry.h"
#include "proto/frame.h"
#include "proto/timeslice.h"
#include "proto/worker.pb-c.h"

#include <sys/queue.h>

struct client_buffer {
    LIST_ENTRY(client_buffer) link;
    uint64_t id;
    struct memory memory;
    bool imported;
};

struct client_scratch {
    struct memory memory;
    struct scratch_layout layout;
};

struct client_queue {
    LIST_ENTRY(client_queue) link;
    uint64_t id;
    struct queue queue;
    struct relay relay;
    struct notifier notifier;
    struct progress progress;
    struct client_scratch scratch;
    struct client_scratch next_scratch; /* larger, until the firmware asks for it */
    bool halted;                        /* for good, after a failure */
};

struct client_code {
    LIST_ENTRY(client_code) link;
    uint64_t id;
    struct code_object object;
    struct memory image;
};

struct client_shader {
    struct memory image;
    struct aql_kernel kernel;
};

/* See timeslice.h. */
struct client_timeslice {
    bool enabled, paused;
    struct timeslice_report report; /* the last one sent */
    uint64_t position;              /* the sum of all queues' progress, to see whether any has moved */
    uint64_t worked_at_ms;
    unsigned requests; /* served since the client was last paused */
    bool request_waits;
};

struct client {
    struct kfd kfd;
    struct accounting accounting;
    LIST_HEAD(, client_buffer) buffers;
    LIST_HEAD(, client_queue) queues;
    LIST_HEAD(, client_code) codes;
    LIST_HEAD(, client_dependency) dependencies;
    struct client_shader await_shaders[KFD_GPU_MAX];
    uint64_t code_bytes; /* the sum of the code objects' file sizes */
    uint64_t last_id;
    uint64_t doorbells[DOORBELL_REGISTRY_ENTRIES]; /* the inodes in the doorbell registry */
    struct watchdog watchdog;
    uint64_t paused_at_ms;
    struct client_timeslice timeslice;
    bool hung;
    struct error hang;
    bool broken; /* a queue is in an unknown state, so the worker must end */
};

/* Looks up a GPU by its index in the lease. Fails after a fault, a reset or a hang, since no queue would run new work.
 */
int client_gpu(struct client *client, uint32_t index, struct kfd_gpu **gpu, struct error *error);

/* NULL, with the error set, if there is none. */
struct client_queue *client_find_queue(const struct client *client, uint64_t id, struct error *error);

/* How much more VRAM both the quota and the driver allow. */
uint64_t client_free_vram(struct client *client, struct kfd_gpu *gpu);

/* Pauses or resumes the client's queues on one GPU. Queues with direct doorbells cannot be paused, and are only
 * removed after a hang. Outside the client's time slice this does nothing: the queues stay paused. */
int client_set_running(struct client *client, const struct kfd_gpu *gpu, bool running, struct error *error);

/* Stops a queue for good, after a failure. */
int client_queue_halt(struct client_queue *queue, struct error *error);
