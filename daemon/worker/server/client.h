/* What the worker holds for its client, and the requests that change it. */
#pragma once

#include "daemon/worker/code/object.h"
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

struct client_queue {
    LIST_ENTRY(client_queue) link;
    uint64_t id;
    struct queue queue;
    struct relay relay;
    struct notifier notifier;
    struct progress progress;
    bool halted; /* for good, after a failure */
};

struct client_code {
    LIST_ENTRY(client_code) link;
    uint64_t id;
    struct code_object object;
    struct memory image;
};

/* Where the daemon slices the GPU's time. */
struct session_pace {
    bool paced, paused;
    struct timeslice_report report; /* the last one sent */
    uint64_t position;              /* of all queues together */
    uint64_t worked_at_ms;
    unsigned requests; /* since the last order to run */
    bool request_waits;
};

struct session {
    struct kfd kfd;
    struct ledger ledger;
    LIST_HEAD(, client_buffer) buffers;
    LIST_HEAD(, client_queue) queues;
    LIST_HEAD(, client_code) codes;
    uint64_t code_bytes; /* of their files */
    uint64_t last_id;
    uint64_t doorbells[DOORBELL_REGISTRY_ENTRIES]; /* the inodes in the book */
    struct watchdog watchdog;
    uint64_t paused_at_ms;
    struct session_pace pace;
    bool hung;
    struct error hang;
    bool broken; /* a queue is in an unknown state, so the worker must end */
};

/* Each adds what it gives to `fds`, which the caller closes whether it succeeds or not. */
int session_allocate(struct session *session, const Worker__Allocate *request, Worker__Buffer *reply,
                     struct frame_fds *fds, struct error *error);
int session_create_queue(struct session *session, const Worker__CreateQueue *request, Worker__Queue *reply,
                         struct frame_fds *fds, struct error *error);

int session_free_buffer(struct session *session, uint64_t id, struct error *error);
int session_destroy_queue(struct session *session, uint64_t id, struct error *error);

/* After each request: tells the other workers what this one has now. */
void session_publish(struct session *session);

/* The caller keeps `fd`. */
int session_import(struct session *session, int fd, Worker__Buffer *reply, struct error *error);
int session_share(struct session *session, const Worker__Share *request, struct error *error);

/* A free entry of the doorbell book, or -ENOSPC. */
int session_find_doorbell_entry(struct session *session);

/* Returns the dma-buf of a queue's direct doorbell. */
int session_export_doorbell(struct session *session, const struct queue *queue, struct error *error);

int session_load_code(struct session *session, const Worker__LoadCode *request, Worker__Code *reply,
                      struct error *error);
int session_unload_code(struct session *session, uint64_t id, struct error *error);

/* `reply` points into `kernel`. */
int session_find_kernel(struct session *session, const Worker__FindKernel *request, struct aql_kernel *kernel,
                        Worker__Kernel *reply, struct error *error);

int session_set_hang_limit(struct session *session, uint64_t limit_ms, struct error *error);

/* Before any descriptor is opened: sees whether the daemon slices this lease's time. */
void session_pace_open(struct session *session);

/* Obeys the daemon's orders and reports to it. Lowers `timeout_ms` like watchdog_look. */
int session_pace_look(struct session *session, int *timeout_ms, struct error *error);

/* For a request that has come. False when it must wait for the next slice. */
bool session_pace_admit(struct session *session);

/* Watches for hangs until the socket is readable. After a failure the worker must end. */
int session_watch(struct session *session, int socket, struct error *error);

/* Also refuses new work after a fault, a reset or a hang, since no queue would run it. */
int session_gpu(struct session *session, uint32_t index, struct kfd_gpu **gpu, struct error *error);

/* Pauses or resumes the client's queues on one GPU. Those with direct doorbells stop only after a hang.
 * Between its time slices they stay paused. */
int session_set_running(struct session *session, const struct kfd_gpu *gpu, bool running, struct error *error);
int client_queue_halt(struct client_queue *queue, struct error *error);
