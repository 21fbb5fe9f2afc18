/* The command processor's slots for queues (HQDs), and the descriptors (MQDs) that it loads into them. */
#include "tests/emulator/memory.h"
#include "tests/emulator/queues/queue.h"
#include "tests/emulator/registers.h"

#include "gc/gc_9_4_3_sh_mask.h"
#include "v9_structs.h"

struct queue *hqd_queue(struct gpu *gpu, unsigned xcc, unsigned hqd)
{
    FOR_EACH_QUEUE(queue, gpu)
        if (hqd && queue->kind != QUEUE_SDMA && queue->xcc == xcc && queue->ring_id == hqd)
            return queue;
    return NULL;
}

/* v11_compute_mqd has these fields in the same places. */
void hqd_load(struct queue *queue, uint64_t mqd)
{
    struct v9_mqd saved;

    kernel_read(queue->gpu, mqd, &saved, sizeof(saved));
    queue->mqd = mqd;
    queue->kind = GET_FIELD(saved.cp_hqd_aql_control, CP_HQD_AQL_CONTROL, CONTROL0) & 1 ? QUEUE_AQL : QUEUE_PM4;
    queue->base = join(saved.cp_hqd_pq_base_lo, saved.cp_hqd_pq_base_hi) << 8;
    queue->size = 8ULL << GET_FIELD(saved.cp_hqd_pq_control, CP_HQD_PQ_CONTROL, QUEUE_SIZE);
    queue->read_at = join(saved.cp_hqd_pq_rptr_report_addr_lo, saved.cp_hqd_pq_rptr_report_addr_hi);
    queue->read = queue->write = 4ULL * saved.cp_hqd_pq_rptr;
}
