/* Queues that the hardware has mapped, the kernel's rings and the processes' queues alike, and the engines that run
 * their packets. */
#ifndef EMULATOR_QUEUE_H
#define EMULATOR_QUEUE_H

#include "tests/emulator/gpu.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): `each` is declared here */
#define FOR_EACH_QUEUE(each, gpu) \
    for (struct queue *each = queue_from(TAILQ_FIRST(&(gpu)->queues)); each; each = queue_from(TAILQ_NEXT(each, link)))
/* NOLINTEND(bugprone-macro-parentheses) */

enum queue_kind {
    QUEUE_PM4,
    QUEUE_AQL,
    QUEUE_SDMA,
};

struct queue {
    TAILQ_ENTRY(queue) link;
    struct gpu *gpu;
    enum queue_kind kind;
    enum progress (*step)(struct queue *queue); /* in place of its kind's, for a ring of the firmware's own commands */
    uint32_t doorbell;
    bool user;      /* a process's own, not the kernel's */
    bool self_test; /* mapped like one, by the driver for itself */
    bool stopped;   /* by a fault or a bad packet */
    bool unmapped;  /* and soon freed */
    unsigned xcc;   /* for a process's queue, the first of its partition */
    unsigned sdma_engine;
    unsigned ring_id; /* as in its interrupts */

    uint64_t mqd, base, size;
    uint64_t read, write;       /* they never wrap; in packets for AQL, otherwise in bytes */
    uint64_t read_at, write_at; /* where memory has them */
    struct vm vm, ib_vm;
    uint64_t ib, ib_end; /* the indirect buffer that is being run, if any */

    struct dispatch *dispatch;
    uint64_t waiting_since; /* for its process's turn */
    uint64_t unlogged_bytes;
    bool has_unlogged_work;
};

/* queue.c */
void queues_init(struct gpu *gpu, struct event_base *loop);
void queues_reset(struct gpu *gpu);
void queues_run(struct gpu *gpu);
struct queue *queue_from(struct queue *queue);
struct queue *queue_find(struct gpu *gpu, uint32_t doorbell);
struct queue *queue_map(struct gpu *gpu, uint32_t doorbell);
void queue_unmap(struct queue *queue);
void queue_drop_ring(struct queue *ring);
void queue_ring_doorbell(struct gpu *gpu, uint32_t doorbell, uint64_t value);
bool queue_has_work(const struct queue *queue);
struct partition *queue_partition(const struct queue *queue);
void queue_log_work(struct queue *queue);
bool queues_have_waves(struct gpu *gpu); /* which the power firmware reports as load */

/* hqd.c. An id says where a queue sits, as its interrupts name it (gfx_v9_4_3_eop_irq). */
static inline unsigned hqd_id(unsigned me, unsigned pipe, unsigned queue)
{
    return queue << 4 | me << 2 | pipe;
}
struct queue *hqd_queue(struct gpu *gpu, unsigned xcc, unsigned hqd);
void hqd_load(struct queue *queue, uint64_t mqd);

/* packet.c: for the engines. A fault is reported, and stops a process's queue. */
const struct vm *queue_vm(const struct queue *queue);
bool queue_transfer(struct queue *queue, enum shader_access access, uint64_t address, void *data, uint64_t size);
uint64_t queue_load(struct queue *queue, uint64_t address, size_t size);
void queue_store(struct queue *queue, uint64_t address, uint64_t value, size_t size);
void queue_fill(struct queue *queue, uint64_t address, uint32_t word, uint64_t size);
uint32_t packet_word(struct queue *queue, unsigned index);
uint64_t packet_pair(struct queue *queue, unsigned index);
void packet_read(struct queue *queue, void *packet, size_t size);
enum progress packet_done(struct queue *queue, unsigned words);
enum progress packet_call(struct queue *queue, unsigned words, uint64_t ib, unsigned ib_words, unsigned vmid);
bool packet_compare(unsigned function, uint32_t value, uint32_t reference);

/* pm4.c, sdma.c, aql.c: each runs the queue's next packet. */
enum progress pm4_step(struct queue *queue);
enum progress sdma_step(struct queue *queue);
enum progress aql_step(struct queue *queue);
void sdma_stop_ring(struct gpu *gpu, unsigned engine);

/* dispatch.c */
void dispatch_start(struct queue *queue, struct shader_launch *launch);
enum shader_outcome dispatch_outcome(const struct dispatch *dispatch);
bool dispatch_run(struct dispatch *dispatch);
void dispatch_preempt(struct dispatch *dispatch);
void dispatch_save(struct queue *queue);
void dispatch_restore(struct queue *queue, uint64_t spare_word);
void dispatch_free(struct dispatch *dispatch);

/* cleaner.c */
enum progress cleaner_run(struct queue *queue);
bool isolation_admits(struct queue *queue);

#endif
