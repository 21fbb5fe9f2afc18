/* libgpuvalet: lease AMD GPUs from gpuvaletd. See libgpuvalet(3).
 *
 * A function that can fail returns a negative errno and leaves a message for gpuvalet_error():
 *   -EINVAL        the request is wrong in itself     -ENOTSUP       the host's configuration forbids it
 *   -ENODEV        this host cannot give it           -ECANCELED     the lease has ended
 *   -EBUSY         it can be had later                -ECONNREFUSED  no daemon is running
 *   -EACCES        the caller may not have it         -ETIMEDOUT     no answer in time
 *
 * Any thread may use a lease at any time, until one frees it. The library handles no signal. It starts a thread for
 * each queue with a direct doorbell, and no other. A forked child may only free its copies of a lease and its objects,
 * which leaves the parent's alone; other calls give -ECHILD. Enumerations may grow. */
#ifndef GPUVALET_H
#define GPUVALET_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GPUVALET_FOREVER UINT64_MAX

const char *gpuvalet_version(void);

/* The calling thread's last failure. Like all text from this library, it is one line and safe to print. */
const char *gpuvalet_error(void);

/* The GPUs of this host, as they were when asked: one entry for each GPU or partition that can be leased. */

struct gpuvalet_list;
struct gpuvalet_gpu;

int gpuvalet_list_gpus(struct gpuvalet_list **list);
size_t gpuvalet_list_count(const struct gpuvalet_list *list);
const struct gpuvalet_gpu *gpuvalet_list_gpu(const struct gpuvalet_list *list, size_t index); /* NULL past the last */
void gpuvalet_list_free(struct gpuvalet_list *list);

const char *gpuvalet_gpu_id(const struct gpuvalet_gpu *gpu); /* "1", or "1.3" for a partition */
const char *gpuvalet_gpu_pci(const struct gpuvalet_gpu *gpu);
const char *gpuvalet_gpu_name(const struct gpuvalet_gpu *gpu);
const char *gpuvalet_gpu_target(const struct gpuvalet_gpu *gpu); /* for clang's -mcpu: "gfx942"; NULL if unknown */
int gpuvalet_gpu_render_minor(const struct gpuvalet_gpu *gpu);   /* N of /dev/dri/renderDN; -1 without amdgpu */
uint64_t gpuvalet_gpu_vram_bytes(const struct gpuvalet_gpu *gpu);
/* The words of `gpuvalet status`, such as "managed", "ready" and "firmware". */
const char *gpuvalet_gpu_mode(const struct gpuvalet_gpu *gpu);
const char *gpuvalet_gpu_state(const struct gpuvalet_gpu *gpu);
const char *gpuvalet_gpu_cleaning(const struct gpuvalet_gpu *gpu);

/* For a scheduler that picks GPUs by itself. */
int gpuvalet_gpu_is_scheduled(const struct gpuvalet_gpu *gpu);           /* it has Scheduler=yes */
int gpuvalet_gpu_partition(const struct gpuvalet_gpu *gpu);              /* -1 for a whole GPU */
const char *gpuvalet_gpu_partition_mode(const struct gpuvalet_gpu *gpu); /* "SPX", "CPX"; NULL if it has none */
int gpuvalet_gpu_numa_node(const struct gpuvalet_gpu *gpu);              /* -1 for none */
uint64_t gpuvalet_gpu_xgmi_hive(const struct gpuvalet_gpu *gpu);         /* the same for linked GPUs; 0 for none */

/* NULL, or why a new tenant could not have the GPU. One that is leased, being handed over or being cleaned is
 * available. */
const char *gpuvalet_gpu_unavailable(const struct gpuvalet_gpu *gpu);

/* Of the GPUVALET_POD lease that has the GPU or waits for its hand-over; NULL or 0 without one. */
const char *gpuvalet_gpu_pod(const struct gpuvalet_gpu *gpu);   /* "namespace/name" of the pod that it was made for */
const char *gpuvalet_gpu_claim(const struct gpuvalet_gpu *gpu); /* the claim's name; NULL without a claim */
size_t gpuvalet_gpu_pod_count(const struct gpuvalet_gpu *gpu);  /* its pods whose cgroups still exist */

/* A new list at each change, for an event loop and one thread at a time. A watch connects by itself, also while no
 * daemon runs and after a restart. None of these waits. */

struct gpuvalet_watch;

int gpuvalet_watch_new(struct gpuvalet_watch **watch);

/* Readable when gpuvalet_watch_dispatch() has work to do. It stays the same, and belongs to the watch. */
int gpuvalet_watch_fd(const struct gpuvalet_watch *watch);

/* 1 and a list that the caller frees, or 0 for no news. -ECONNREFUSED once for each absence of the daemon, one at the
 * start included; a list follows when it is back. */
int gpuvalet_watch_dispatch(struct gpuvalet_watch *watch, struct gpuvalet_list **list);
void gpuvalet_watch_free(struct gpuvalet_watch *watch);

/* What to ask for. A new request, like NULL, means any one GPU, however long it takes. It can be used many times. */

struct gpuvalet_request;

enum gpuvalet_power {
    GPUVALET_POWER_NONE = 0,
    GPUVALET_POWER_STANDARD = 1,
    GPUVALET_POWER_MIN_SCLK = 2,
    GPUVALET_POWER_MIN_MCLK = 3,
    GPUVALET_POWER_PEAK = 4
};

int gpuvalet_request_new(struct gpuvalet_request **request);
void gpuvalet_request_set_count(struct gpuvalet_request *request, uint32_t count);
/* "1", "0-3", "1.3,26:00.0", or "26:00.0.3" for a partition of the GPU at that address. */
int gpuvalet_request_set_gpus(struct gpuvalet_request *request, const char *names);
void gpuvalet_request_set_min_vram(struct gpuvalet_request *request, uint64_t bytes);
int gpuvalet_request_set_target(struct gpuvalet_request *request, const char *target);   /* "gfx942"; NULL for any */
void gpuvalet_request_set_wait(struct gpuvalet_request *request, uint64_t milliseconds); /* then -EBUSY */
void gpuvalet_request_set_duration(struct gpuvalet_request *request, uint64_t milliseconds);
/* The lease ends by that time, in milliseconds since 1970, however long it has waited. */
void gpuvalet_request_set_until(struct gpuvalet_request *request, uint64_t at);
int gpuvalet_request_set_power(struct gpuvalet_request *request, enum gpuvalet_power level);
/* With the user's other shared leases and, for a brokered lease where that is safe, with other users'. */
void gpuvalet_request_set_shared(struct gpuvalet_request *request, int shared);
/* Only GPUs whose kernels can use plain malloc memory. The program also needs HSA_XNACK=1. */
void gpuvalet_request_set_shared_memory(struct gpuvalet_request *request, int shared_memory);
int gpuvalet_request_set_note(struct gpuvalet_request *request, const char *note);
/* What the history shows as the lease's command, to its owner and admins. It is cut at 1000 bytes. */
int gpuvalet_request_set_command(struct gpuvalet_request *request, const char *command);
void gpuvalet_request_free(struct gpuvalet_request *request);

/* An external lease is taken by a scheduler or a container runtime, for a job or a container. It needs a key, which the
 * caller chooses: asking again with the same key gives the same lease. */
int gpuvalet_request_set_key(struct gpuvalet_request *request, const char *key);

/* For GPUVALET_BATCH. `user` may be NULL. A cgroup's id is its directory's inode number. */
int gpuvalet_request_set_batch_job(struct gpuvalet_request *request, uint32_t uid, const char *user,
                                   uint64_t cgroup_id);

/* For GPUVALET_CONTAINER. `pid` is its first process. Containers with the same `pod`, which may be NULL, share GPUs. */
int gpuvalet_request_set_container(struct gpuvalet_request *request, uint32_t pid, const char *pod);

/* For GPUVALET_POD, whose request must also name its GPUs. The key is the pod's UID, and the lease ends when the pod's
 * cgroup is removed. `cgroup_id` may be 0 for a claim whose pod has no cgroup yet. */
int gpuvalet_request_set_pod(struct gpuvalet_request *request, const char *kube_namespace, const char *name,
                             const char *uid, uint64_t cgroup_id);

/* Makes the lease a ResourceClaim's. The key is then the claim's UID, and the lease lasts until it is released. Asking
 * again with another pod of the namespace lets that pod in too, up to 256 at a time. */
int gpuvalet_request_set_claim(struct gpuvalet_request *request, const char *claim_name);

/* For GPUVALET_VM, whose request must also name its GPUs. The key is the VM's UUID. The lease lasts as long as `pid`,
 * the process that starts the VM. Once the VM runs, ask again with the pid of the process that runs it. */
int gpuvalet_request_set_vm(struct gpuvalet_request *request, const char *name, uint32_t pid);

/* Leases. One lasts until it is released or its holder is gone, and outlives a restart of the daemon. */

struct gpuvalet_lease;

enum gpuvalet_kind {
    /* The calling process, and the children that it starts afterwards, may open the GPUs. One at a time.
     * WHEN THE LEASE ENDS, EVEN BY RELEASE, EACH OF THEM THAT STILL HOLDS A GPU IS KILLED. A KFD context lasts until
     * its process exits, so a process that has started ROCm keeps its lease to the end, or uses the GPU in a child. */
    GPUVALET_NATIVE = 1,
    /* A worker holds the GPU on the caller's behalf. The caller opens no device. After the lease, a process that
     * keeps its VRAM for longer than KillGrace= IS KILLED: free the buffers, or the lease. */
    GPUVALET_BROKERED = 2,
    /* As for `gpuvalet run`: like GPUVALET_NATIVE, for a process that goes on to execute the job. WHEN THE LEASE ENDS,
     * THE CALLER AND ALL THAT IT HAS STARTED ARE KILLED. */
    GPUVALET_JOB = 3,
    /* As for `gpuvalet reserve`: for all of the user's processes, until it expires or is released. */
    GPUVALET_RESERVATION = 4,
    /* External: for a batch job's cgroup. Only root may ask. */
    GPUVALET_BATCH = 5,
    /* External: for a container, as long as its first process lives. */
    GPUVALET_CONTAINER = 6,
    /* External: for a Kubernetes pod or claim, on GPUs with Scheduler=yes. Only root may ask. */
    GPUVALET_POD = 7,
    /* External: for a virtual machine, whose whole GPUs may then go to vfio-pci and back. Only root may ask. */
    GPUVALET_VM = 8
};

enum gpuvalet_state {
    GPUVALET_WAITING = 1,
    GPUVALET_ACTIVE = 2,
    GPUVALET_ENDED = 3
};

enum gpuvalet_cause {
    GPUVALET_CAUSE_NONE = 0, /* it has not ended */
    GPUVALET_CAUSE_RELEASED = 1,
    GPUVALET_CAUSE_REFUSED = 2, /* it was never granted */
    GPUVALET_CAUSE_EXPIRED = 3,
    GPUVALET_CAUSE_REVOKED = 4,
    GPUVALET_CAUSE_RECLAIMED = 5,
    GPUVALET_CAUSE_GPU_LOST = 6,
    GPUVALET_CAUSE_WORKER_LOST = 7,
    GPUVALET_CAUSE_OTHER = 8
};

/* Returns once the lease is active. */
int gpuvalet_lease_acquire(enum gpuvalet_kind kind, const struct gpuvalet_request *request,
                           struct gpuvalet_lease **lease);

/* Returns once the lease is on the waitlist. Go on with gpuvalet_lease_wait(), or with the descriptor. */
int gpuvalet_lease_start(enum gpuvalet_kind kind, const struct gpuvalet_request *request,
                         struct gpuvalet_lease **lease);

/* 0 once the lease is active, or why it is not. A negative timeout is none; after -ETIMEDOUT it still waits. */
int gpuvalet_lease_wait(struct gpuvalet_lease *lease, int timeout_ms);

/* From now on a signal's handler, even with SA_RESTART, ends the thread's gpuvalet_lease_wait(), gpuvalet_queue_wait()
 * or wait for room in a ring, with -EINTR. Nothing has been submitted then, and the call can be repeated. */
void gpuvalet_lease_set_interruptible(struct gpuvalet_lease *lease, int interruptible);

/* Readable when gpuvalet_lease_dispatch() has work to do. It stays the same, and belongs to the lease. */
int gpuvalet_lease_fd(struct gpuvalet_lease *lease);

/* Takes in the daemon's events without waiting, and returns the enum gpuvalet_state. */
int gpuvalet_lease_dispatch(struct gpuvalet_lease *lease);

/* These give the state as of the last event. Their strings last as long as the lease. */
uint64_t gpuvalet_lease_id(struct gpuvalet_lease *lease);
uint32_t gpuvalet_lease_place(struct gpuvalet_lease *lease); /* 1 is next; 0 when not waiting */

/* For people: who had the GPUs when the wait began, and until when. NULL if that is not known. It lasts as long as the
 * lease. */
const char *gpuvalet_lease_waits_for(struct gpuvalet_lease *lease);

uint64_t gpuvalet_lease_expires_at(struct gpuvalet_lease *lease); /* milliseconds since 1970, or GPUVALET_FOREVER */
size_t gpuvalet_lease_gpu_count(struct gpuvalet_lease *lease);    /* 0 before the grant */
const char *gpuvalet_lease_gpu_id(struct gpuvalet_lease *lease, size_t index);     /* NULL past the last */
const char *gpuvalet_lease_gpu_pci(struct gpuvalet_lease *lease, size_t index);    /* NULL past the last */
const char *gpuvalet_lease_gpu_target(struct gpuvalet_lease *lease, size_t index); /* likewise, or if unknown */
int gpuvalet_lease_gpu_render_minor(struct gpuvalet_lease *lease, size_t index);   /* -1 past the last */
int gpuvalet_lease_gpu_has_node(struct gpuvalet_lease *lease, size_t index);       /* 0 under gpuvaletd --root */
int gpuvalet_lease_is_connected(struct gpuvalet_lease *lease);                     /* 0 while the daemon is away */
const char *gpuvalet_lease_visible_devices(struct gpuvalet_lease *lease); /* for ROCR_VISIBLE_DEVICES; NULL: unset */
enum gpuvalet_cause gpuvalet_lease_cause(struct gpuvalet_lease *lease);
const char *gpuvalet_lease_reason(struct gpuvalet_lease *lease); /* why it ended; NULL before */

/* The cause as `gpuvalet history` names it, which tells "exited" from "released". NULL unless the daemon reported one.
 */
const char *gpuvalet_lease_cause_name(struct gpuvalet_lease *lease);

/* The oldest unread notice for the tenant, such as a coming expiry or a GPU reset, or NULL. The caller frees it. */
char *gpuvalet_lease_take_notice(struct gpuvalet_lease *lease);

/* Takes the stable power state of an active lease's GPUs, or drops it with GPUVALET_POWER_NONE. */
int gpuvalet_lease_set_power(struct gpuvalet_lease *lease, enum gpuvalet_power level);

/* Moves an active lease's expiry, within the user's limits and others' bookings. After -ECONNRESET or -ETIMEDOUT it may
 * have moved, as gpuvalet_lease_expires_at() shows once the daemon is back. */
int gpuvalet_lease_extend(struct gpuvalet_lease *lease, uint64_t milliseconds);

/* Ends the lease, or cancels it while it waits, which wakes other threads with -ECANCELED. After a native lease the
 * caller is out of the lease's cgroup on return; see GPUVALET_NATIVE. Where no daemon answers within ten seconds it
 * fails, the handle has ended all the same, and the GPUs come free when the process exits. */
int gpuvalet_lease_release(struct gpuvalet_lease *lease);

/* Releases the lease first. */
void gpuvalet_lease_free(struct gpuvalet_lease *lease);

/* Frees the handle and leaves an active lease in force, as a reservation or an external lease needs. */
void gpuvalet_lease_detach(struct gpuvalet_lease *lease);

/* Like a release, with a reason for the history, but returns as soon as the lease has ended. That suits a job, whose
 * release is answered only after it has exited. A job gets SIGTERM. */
int gpuvalet_lease_abort(struct gpuvalet_lease *lease, const char *reason);

/* Ends the external lease that the caller's user took with this key; -ENOENT if there is none. Unless `gpus` is NULL it
 * gets the lease's GPUs, such as "0,1.3", and the caller frees that. */
int gpuvalet_release_by_key(const char *key, uint64_t timeout_ms, char **gpus);

#define GPUVALET_EXEMPT_CGROUPS_MAX 64

/* For the host's root. Replaces the set of cgroups at and below which every process is exempt, as under Exempt=, except
 * inside a lease's own cgroup. An id is the directory's inode number; one that names no cgroup is left out. The set
 * lasts until it is replaced or the host reboots. */
int gpuvalet_exempt_cgroups(const uint64_t *cgroup_ids, size_t count);

/* Move the handle of an active lease, other than a brokered one, to another process over a SOCK_SEQPACKET Unix socket.
 * The receiver gets the events from then on, and may end the lease; the GPUs stay with the holder. The sender's handle
 * reads as ended, and must still be freed. -ECONNRESET if the socket is closed with nothing sent. */
int gpuvalet_lease_send(struct gpuvalet_lease *lease, int socket);
int gpuvalet_lease_receive(int socket, struct gpuvalet_lease **lease);

/* What was done to a lease's GPUs before it got them. */

struct gpuvalet_receipt;

/* An id of 0 means the job that the caller runs in, else the user's reservation or only lease. -EBUSY while the lease
 * waits, and -ENOENT once it has ended. */
int gpuvalet_receipt_get(uint64_t lease_id, struct gpuvalet_receipt **receipt);
uint64_t gpuvalet_receipt_lease_id(const struct gpuvalet_receipt *receipt);
size_t gpuvalet_receipt_gpu_count(const struct gpuvalet_receipt *receipt);

/* A field of `gpuvalet receipt --json`, such as "shortfall" or "vram_wiped_bytes". `gpu` counts from 0, and true is 1.
 * For null they give NULL and -ENODATA; for no such field or GPU, NULL and -EINVAL. Text belongs to the receipt. */
const char *gpuvalet_receipt_text(const struct gpuvalet_receipt *receipt, size_t gpu, const char *name);
int gpuvalet_receipt_number(const struct gpuvalet_receipt *receipt, size_t gpu, const char *name, uint64_t *number);

/* What `gpuvalet receipt --json` prints, on several lines. The caller frees it. NULL when out of memory. */
char *gpuvalet_receipt_json(const struct gpuvalet_receipt *receipt);
void gpuvalet_receipt_free(struct gpuvalet_receipt *receipt);

/* Memory and queues of an active brokered lease. `gpu` counts the lease's GPUs from 0. Freeing the lease frees them
 * too; they may still be freed afterwards, and other calls on them give -EBADF. More errors:
 *   -EDQUOT   a limit of the user, which the message states    -EFAULT   the GPU touched an address that it may not
 *   -ENOMEM   the driver has no more                           -EIO      the GPU was reset
 *   -ENOEXEC  the GPU cannot run that code or packet           -EDEADLK  a queue hung
 *   -EPIPE    the ticket that the queue waits for will never come
 * After those on the right no queue of the lease can be used again until gpuvalet_lease_restart(). */

struct gpuvalet_buffer;
struct gpuvalet_queue;

enum gpuvalet_memory {
    GPUVALET_VRAM = 1, /* on the GPU, for that GPU's queues */
    GPUVALET_GTT = 2,  /* system memory, for the CPU and all of the lease's queues */
    GPUVALET_HOST = 3  /* likewise, but the program's own: a memfd, on huge pages where the host has them */
};

enum gpuvalet_doorbell {
    GPUVALET_DOORBELL_RELAYED = 1, /* a thread of the worker passes each ring on */
    GPUVALET_DOORBELL_DIRECT = 2   /* this process writes to the GPU */
};

enum gpuvalet_engine {
    GPUVALET_SDMA = 1, /* copies and fills */
    GPUVALET_AQL = 2   /* runs kernels */
};

/* Gives the lease a new worker, as it had when it began, and keeps its GPUs, expiry and power lock. It frees all of the
 * lease's buffers, queues and code as gpuvalet_lease_free() would, so no other thread may be using those or making new
 * ones. If it fails, call it again or free the lease. */
int gpuvalet_lease_restart(struct gpuvalet_lease *lease);

enum gpuvalet_fact {
    GPUVALET_FACT_COMPUTE_UNITS = 0, /* of all XCCs together */
    GPUVALET_FACT_XCCS = 1,
    GPUVALET_FACT_WAVE_SIZE = 2, /* the GPU's own; a kernel may be compiled for another */
    GPUVALET_FACT_LDS_BYTES = 3, /* the most for one workgroup */
    GPUVALET_FACT_CLOCK_HZ = 4,  /* of the timestamps */
    GPUVALET_FACT_VRAM_BYTES = 5,
    GPUVALET_FACT_VRAM_LIMIT = 6, /* limits and use are of all the user's leases together */
    GPUVALET_FACT_VRAM_USED = 7,
    GPUVALET_FACT_VRAM_FREE = 8,  /* what both the limit and the driver still allow */
    GPUVALET_FACT_HOST_LIMIT = 9, /* GTT and host memory together */
    GPUVALET_FACT_HOST_USED = 10,
    GPUVALET_FACT_HOST_FREE = 11,
    GPUVALET_FACT_SDMA_QUEUE_LIMIT = 12,
    GPUVALET_FACT_AQL_QUEUE_LIMIT = 13,
    GPUVALET_FACT_HANG_LIMIT_MS = 14
};

/* As it is now. It needs no sysfs. */
int gpuvalet_lease_fact(struct gpuvalet_lease *lease, size_t gpu, enum gpuvalet_fact fact, uint64_t *value);

/* The memory is zeroed, and its address a multiple of 256. Over 256 KiB, new VRAM pauses that GPU's queues meanwhile.
 * Smaller buffers are pooled once the lease has as many as the process may have descriptors, or 3072. */
int gpuvalet_buffer_new(struct gpuvalet_lease *lease, size_t gpu, enum gpuvalet_memory memory, uint64_t size,
                        struct gpuvalet_buffer **buffer);
uint64_t gpuvalet_buffer_size(const struct gpuvalet_buffer *buffer);
uint64_t gpuvalet_buffer_address(const struct gpuvalet_buffer *buffer); /* as the GPU sees it */
enum gpuvalet_memory gpuvalet_buffer_memory(const struct gpuvalet_buffer *buffer);
size_t gpuvalet_buffer_gpu(const struct gpuvalet_buffer *buffer); /* for VRAM, the one that it lies on */

/* Its dma-buf or memfd, which holds no other buffer; dup() it to keep it. A pooled buffer first waits for the queues
 * and moves to memory of its own, and no other thread may use it meanwhile. That fails with -EBUSY once its address or
 * mapping has been asked for, so ask for the descriptor first. */
int gpuvalet_buffer_fd(const struct gpuvalet_buffer *buffer);

/* Makes a buffer of all that `fd` holds, which the caller keeps. It must be open for writing, and be a memfd of whole
 * pages with F_SEAL_SHRINK and F_SEAL_GROW, or a dma-buf of an AMD GPU. -EXDEV for VRAM outside the lease. */
int gpuvalet_buffer_import(struct gpuvalet_lease *lease, int fd, struct gpuvalet_buffer **buffer);

/* Lets the queues of another of the lease's GPUs reach VRAM, at the same address. -EXDEV where nothing links them. */
int gpuvalet_buffer_share(struct gpuvalet_buffer *buffer, size_t gpu);

/* For any buffer, behind a small BAR too. They return when the bytes have arrived, and wait for no other work. For
 * VRAM the lease keeps one SDMA queue and 1 MiB of GTT from then on. */
int gpuvalet_buffer_read(struct gpuvalet_buffer *buffer, uint64_t offset, void *bytes, size_t size);
int gpuvalet_buffer_write(struct gpuvalet_buffer *buffer, uint64_t offset, const void *bytes, size_t size);

/* Like a write, from a file, whose position stays. Each piece is read while the GPU copies the one before. -ENODATA if
 * the file ends too soon. */
int gpuvalet_buffer_load(struct gpuvalet_buffer *buffer, uint64_t offset, int fd, uint64_t file_offset, uint64_t size);

/* The mapping lasts as long as the buffer. -ENOTSUP for VRAM behind a small BAR. Once VRAM is mapped, each
 * doorbell takes longer, as the CPU's writes are flushed first; see libgpuvalet(3). */
int gpuvalet_buffer_map(struct gpuvalet_buffer *buffer, void **bytes);

/* Does not wait. Work that has been submitted may go on using the memory, which stays charged until that is done.
 * When memory is short, work that finishes nothing for two seconds loses it, and faults if it uses it. */
void gpuvalet_buffer_free(struct gpuvalet_buffer *buffer);

/* `ring_size` is a power of two from a page to 8 MiB, or 0 for the default. */
int gpuvalet_queue_new(struct gpuvalet_lease *lease, size_t gpu, enum gpuvalet_engine engine, size_t ring_size,
                       struct gpuvalet_queue **queue);

/* Work runs in order. These return once it is in the ring, waiting for room if need be, and give it a ticket, higher
 * than any before. `ticket` may be NULL. A copy's ranges must not overlap; a fill's offset and size are multiples
 * of 4. */
int gpuvalet_queue_copy(struct gpuvalet_queue *queue, struct gpuvalet_buffer *to, uint64_t to_offset,
                        const struct gpuvalet_buffer *from, uint64_t from_offset, uint64_t size, uint64_t *ticket);
int gpuvalet_queue_fill(struct gpuvalet_queue *queue, struct gpuvalet_buffer *to, uint64_t offset, uint32_t pattern,
                        uint64_t size, uint64_t *ticket);

/* From now on work that finds the ring full fails with -EAGAIN, and none of it is submitted. Try again when the queue's
 * descriptor is readable. -EMSGSIZE for a copy or fill that the ring could never hold. */
void gpuvalet_queue_set_nonblocking(struct gpuvalet_queue *queue, int nonblocking);

/* 0 once that ticket's work, and all before it, is done. A negative timeout is none. */
int gpuvalet_queue_wait(struct gpuvalet_queue *queue, uint64_t ticket, int timeout_ms);

/* The queue's later work starts only once that ticket of `other` is done. `other` is any queue of the lease, and has
 * given the ticket out. The GPU waits, not the caller, except for an SDMA queue on gfx900 to gfx909 and gfx90c: there
 * the call waits, or gives -EAGAIN if the queue is nonblocking. */
int gpuvalet_queue_after(struct gpuvalet_queue *queue, struct gpuvalet_queue *other, uint64_t ticket);

#define GPUVALET_TIMED_MAX 4095

/* Whether the queue's later launches, copies and fills are timed. It keeps the times of the last GPUVALET_TIMED_MAX. */
int gpuvalet_queue_set_timing(struct gpuvalet_queue *queue, int timed);

/* When that work began and ended, by a clock that all queues of one GPU share. -EBUSY until it is done, and -ENODATA if
 * it was not timed, or too long ago. */
int gpuvalet_queue_times(struct gpuvalet_queue *queue, uint64_t ticket, uint64_t *start_ns, uint64_t *end_ns);

/* Readable or hung up when work has completed, the GPU has failed or the worker is gone. It belongs to the queue. */
int gpuvalet_queue_fd(const struct gpuvalet_queue *queue);

/* Empties that descriptor without waiting, and gives the last ticket that is done; 0 before the first. */
int gpuvalet_queue_dispatch(struct gpuvalet_queue *queue, uint64_t *ticket);

enum gpuvalet_doorbell gpuvalet_queue_doorbell_kind(const struct gpuvalet_queue *queue);

/* Work that has not run is dropped. */
void gpuvalet_queue_free(struct gpuvalet_queue *queue);

/* After -EFAULT, the start of the page that the GPU touched; otherwise 0. */
uint64_t gpuvalet_queue_fault_address(const struct gpuvalet_queue *queue);

/* A queue has hung when it has work and finishes none of it for this long: 30 s at first, or GPUVALET_FOREVER. */
int gpuvalet_lease_set_hang_limit(struct gpuvalet_lease *lease, uint64_t milliseconds);

/* Kernels. */

struct gpuvalet_code;
struct gpuvalet_kernel;

const char *gpuvalet_queue_target(const struct gpuvalet_queue *queue); /* its GPU, for clang's -mcpu: "gfx942" */

/* Loads a code object from clang --target=amdgcn-amd-amdhsa. That GPU's queues pause meanwhile. */
int gpuvalet_code_load(struct gpuvalet_lease *lease, size_t gpu, const void *bytes, size_t size,
                       struct gpuvalet_code **code);

/* The kernel belongs to the code. -ENOENT for an unknown name; -ENOTSUP, with the reason, for a kernel that needs
 * a runtime's help. */
int gpuvalet_code_kernel(struct gpuvalet_code *code, const char *name, const struct gpuvalet_kernel **kernel);

/* The code's kernels and its global variables, in no order. Past the last, `name` is NULL. It belongs to the code. */
int gpuvalet_code_kernel_name(struct gpuvalet_code *code, size_t index, const char **name);
int gpuvalet_code_global_name(struct gpuvalet_code *code, size_t index, const char **name);

/* A global variable, as a buffer of VRAM to read, write or copy. It belongs to the code, and cannot be mapped. */
int gpuvalet_code_global(struct gpuvalet_code *code, const char *name, struct gpuvalet_buffer **buffer);

/* For later launches of kernels whose stack the compiler cannot bound, as with recursion: 4 KiB for each work-item at
 * first, and at most 64 KiB. THE GPU DOES NOT NOTICE AN OVERFLOW. */
int gpuvalet_code_set_stack_size(struct gpuvalet_code *code, uint32_t bytes);

uint32_t gpuvalet_kernel_arguments_size(const struct gpuvalet_kernel *kernel); /* of those in its source */
uint32_t gpuvalet_kernel_workgroup_max(const struct gpuvalet_kernel *kernel);  /* in work-items */
uint32_t gpuvalet_kernel_required_workgroup(const struct gpuvalet_kernel *kernel, size_t axis); /* 0 for any */
uint32_t gpuvalet_kernel_wave_size(const struct gpuvalet_kernel *kernel);
uint32_t gpuvalet_kernel_scratch_size(const struct gpuvalet_kernel *kernel); /* for each work-item, with its stack */

/* Gives the queue the scratch memory that the kernel needs, as its first launch would. That is new VRAM, and stays
 * until the queue is freed. */
int gpuvalet_queue_reserve_scratch(struct gpuvalet_queue *queue, const struct gpuvalet_kernel *kernel);

/* Launches that have been submitted still run. */
void gpuvalet_code_free(struct gpuvalet_code *code);

/* Like a copy, but for a GPUVALET_AQL queue. `grid` counts work-items, not workgroups. `arguments` are the kernel's, as
 * in a struct, with buffers' addresses for pointers; they are copied. */
int gpuvalet_queue_launch(struct gpuvalet_queue *queue, const struct gpuvalet_kernel *kernel, const uint32_t grid[3],
                          const uint32_t workgroup[3], uint32_t dynamic_lds, const void *arguments, size_t size,
                          uint64_t *ticket);

/* For programs that write their own packets. */

uint64_t gpuvalet_kernel_address(const struct gpuvalet_kernel *kernel); /* a dispatch packet's kernel_object */
uint32_t gpuvalet_kernel_lds_size(const struct gpuvalet_kernel *kernel);
uint32_t gpuvalet_kernel_segment_size(const struct gpuvalet_kernel *kernel); /* of its arguments, hidden ones too */

int gpuvalet_queue_version(const struct gpuvalet_queue *queue); /* major: 4 to 7 for SDMA, gfx 9 to 12 for AQL */

/* Copies up to a quarter of the ring's size into the ring. With no packets it gives a ticket for all work so far. */
int gpuvalet_queue_submit(struct gpuvalet_queue *queue, const void *packets, size_t size, uint64_t *ticket);

/* The ring itself. Both pointers count bytes, or packets for AQL, and never wrap; keep the write pointer less than
 * the whole ring ahead. The doorbell call publishes a new write pointer. No other thread may submit between reading
 * and publishing it. After loading code, submit or launch once before a packet in the ring uses it. */
void *gpuvalet_queue_ring(struct gpuvalet_queue *queue, size_t *size);
uint64_t gpuvalet_queue_read_pointer(const struct gpuvalet_queue *queue);
uint64_t gpuvalet_queue_write_pointer(const struct gpuvalet_queue *queue);
int gpuvalet_queue_doorbell(struct gpuvalet_queue *queue, uint64_t write_pointer);

#ifdef __cplusplus
}
#endif

#endif
