/*
 * The compute firmware's two ways to map queues. The KIQ maps the kernel's rings and the HIQ. The HIQ takes KFD's run
 * list of processes and their queues, all of which are mapped at once however many there are.
 */
#include "mi300x.h"
#include "tests/emulator/log.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/queues/queue.h"
#include "tests/emulator/registers.h"

#include "kfd_pm4_headers_ai.h"
#include "kfd_pm4_headers_aldebaran.h"
#include "kfd_pm4_opcodes.h"
#include "sdma/sdma_4_4_2_sh_mask.h"
#include "v9_structs.h"

#define ENGINE_HIQ 1
#define SDMA_USER_RING 2 /* sdma_v4_4_2_process_trap_irq leaves all but ring 0 to KFD */

static void load_sdma_mqd(struct queue *queue, uint64_t mqd)
{
    struct v9_sdma_mqd saved;

    kernel_read(queue->gpu, mqd, &saved, sizeof(saved));
    queue->mqd = mqd;
    queue->kind = QUEUE_SDMA;
    queue->ring_id = SDMA_USER_RING;
    queue->sdma_engine = 2 * queue->xcc + saved.sdma_engine_id % (2 * queue->gpu->partition_xccs);
    queue->base = join(saved.sdmax_rlcx_rb_base, saved.sdmax_rlcx_rb_base_hi) << 8;
    queue->size = 4ULL << GET_FIELD(saved.sdmax_rlcx_rb_cntl, SDMA_RLC0_RB_CNTL, RB_SIZE);
    queue->read_at = join(saved.sdmax_rlcx_rb_rptr_addr_lo, saved.sdmax_rlcx_rb_rptr_addr_hi);
    queue->read = join(saved.sdmax_rlcx_rb_rptr, saved.sdmax_rlcx_rb_rptr_hi);
}

/* Each XCC of a partition is asked to map the HIQ, and only the first runs it. */
static void map_kernel_queue(struct queue *kiq)
{
    struct pm4_mes_map_queues packet;

    packet_read(kiq, &packet, sizeof(packet));
    if (packet.bitfields2.engine_sel == ENGINE_HIQ && kiq->xcc % kiq->gpu->partition_xccs)
        return;
    struct queue *queue = queue_map(kiq->gpu, packet.bitfields3.doorbell_offset);
    queue->xcc = kiq->xcc;
    /* PACKET3_MAP_QUEUES_ME, _PIPE and _QUEUE, which KFD's form of the packet leaves unnamed. */
    queue->ring_id =
        hqd_id(bits(packet.ordinal2, 18, 1) + 1, bits(packet.ordinal2, 16, 2), bits(packet.ordinal2, 13, 3));
    hqd_load(queue, join(packet.mqd_addr_lo, packet.mqd_addr_hi));
}

/* Doorbells that rang while it was unmapped are lost, so it goes on from the write pointer in memory. */
static void map_user_queue(struct queue *hiq, const struct pm4_mes_map_queues *packet, struct vm vm)
{
    struct queue *queue = queue_map(hiq->gpu, packet->bitfields3.doorbell_offset);
    uint64_t mqd = join(packet->mqd_addr_lo, packet->mqd_addr_hi);

    queue->user = true;
    queue->vm = vm;
    queue->xcc = hiq->xcc;
    if (packet->bitfields2.extended_engine_sel || packet->bitfields2.engine_sel)
        load_sdma_mqd(queue, mqd);
    else
        hqd_load(queue, mqd);
    queue->write = queue_load(queue, join(packet->wptr_addr_lo, packet->wptr_addr_hi), 8);
    if (queue->kind == QUEUE_PM4)
        queue->write *= 4;
    if (queue->kind == QUEUE_AQL) {
        queue->read = queue_load(queue, queue->read_at, 8);
        dispatch_restore(queue, mqd + offsetof(struct v9_mqd, reserved_190));
    }
}

/* Processes get the partition's VMIDs in turn. */
static unsigned next_vmid(uint32_t vmids, unsigned last)
{
    uint32_t higher = vmids & ~1U << last;

    return __builtin_ctz(higher ?: vmids);
}

static void run_list(struct queue *hiq)
{
    struct partition *partition = queue_partition(hiq);
    struct pm4_mes_runlist list;
    struct vm vm = {0};

    packet_read(hiq, &list, sizeof(list));
    partition->one_process_at_a_time = false;
    partition->running_pasid = 0;
    for (uint64_t at = join(list.ordinal2, list.ib_base_hi), end = at + 4ULL * list.bitfields4.ib_size; at < end;) {
        union {
            union PM4_MES_TYPE_3_HEADER header;
            struct pm4_mes_map_process_aldebaran process;
            struct pm4_mes_map_queues queue;
        } packet;

        kernel_read(hiq->gpu, at, &packet.header, sizeof(packet.header));
        size_t size = 4 * (packet.header.count + 2);
        kernel_read(hiq->gpu, at, &packet, size < sizeof(packet) ? size : sizeof(packet));
        at += size;
        if (packet.header.opcode == IT_MAP_QUEUES)
            map_user_queue(hiq, &packet.queue, vm);
        if (packet.header.opcode != IT_MAP_PROCESS)
            continue;
        vm.root = join(packet.process.vm_context_page_table_base_addr_lo32,
                       packet.process.vm_context_page_table_base_addr_hi32);
        vm.vmid = next_vmid(partition->vmids, vm.vmid);
        vm.pasid = packet.process.bitfields2.pasid;
        partition->cleans_between_processes = packet.process.bitfields2.exec_cleaner_shader;
        partition->one_process_at_a_time = partition->cleans_between_processes && list.bitfields4.process_cnt == 1;
    }
}

static void save_and_unmap(struct queue *queue)
{
    if (queue->kind == QUEUE_SDMA)
        kernel_write(queue->gpu, queue->mqd + offsetof(struct v9_sdma_mqd, sdmax_rlcx_rb_rptr), &queue->read, 8);
    if (queue->kind == QUEUE_PM4)
        kernel_write(queue->gpu, queue->mqd + offsetof(struct v9_mqd, cp_hqd_pq_rptr), &(uint32_t){queue->read / 4}, 4);
    queue_unmap(queue);
}

/* A queue that will not stop stays in its slot, and the HIQ's MQD names it (check_preemption_failed_v9_4_3). */
static void unmap_user_queues(struct queue *hiq, const struct pm4_mes_unmap_queues *packet)
{
    bool of_one_process = packet->bitfields2.queue_sel == queue_sel__mes_unmap_queues__perform_request_on_pasid_queues;
    unsigned hung = 0;

    FOR_EACH_QUEUE(queue, hiq->gpu) {
        if (!queue->user || queue->xcc != hiq->xcc || (of_one_process && queue->vm.pasid != packet->bitfields3a.pasid))
            continue;
        if (queue->vm.pasid != hiq->gpu->faults.hung_queue || !queue_has_work(queue)) {
            save_and_unmap(queue);
            continue;
        }
        log_queue(queue, "preemption_failed");
        if (queue->kind != QUEUE_SDMA)
            queue->ring_id = hqd_id(1, hung % PIPES, LAST_HQD - hung / PIPES);
        hung++;
        kernel_write(hiq->gpu, hiq->mqd + offsetof(struct v9_mqd, queue_doorbell_id0), &queue->doorbell, 4);
    }
}

static enum progress unmap_queues(struct queue *queue)
{
    struct pm4_mes_unmap_queues packet;

    packet_read(queue, &packet, sizeof(packet));
    if (packet.bitfields2.queue_sel != queue_sel__mes_unmap_queues__perform_request_on_specified_queues) {
        if (queue->gpu->faults.scheduler_hang)
            return PACKET_WAITS;
        unmap_user_queues(queue, &packet);
        return PACKET_DONE;
    }
    struct queue *ring = queue_find(queue->gpu, packet.bitfields3b.doorbell_offset0);
    if (ring && packet.bitfields2.action == action__mes_unmap_queues__reset_queues)
        queue_drop_ring(ring);
    else if (ring)
        queue_unmap(ring);
    return PACKET_DONE;
}

enum progress mec_queue_packet(struct queue *queue)
{
    union PM4_MES_TYPE_3_HEADER header = {.u32All = packet_word(queue, 0)};
    struct pm4_mes_set_resources resources;
    struct pm4_mes_query_status query;

    switch (header.opcode) {
    case IT_SET_RESOURCES:
        packet_read(queue, &resources, sizeof(resources));
        if (resources.bitfields2.queue_type == queue_type__mes_set_resources__hsa_interface_queue_hiq)
            queue_partition(queue)->vmids = resources.bitfields2.vmid_mask;
        return PACKET_DONE;
    case IT_MAP_QUEUES:
        map_kernel_queue(queue);
        return PACKET_DONE;
    case IT_RUN_LIST:
        run_list(queue);
        return PACKET_DONE;
    case IT_UNMAP_QUEUES:
        return unmap_queues(queue);
    case IT_QUERY_STATUS: /* the fence that KFD waits for after an unmap */
        packet_read(queue, &query, sizeof(query));
        queue_store(queue, join(query.addr_lo, query.addr_hi), join(query.data_lo, query.data_hi), 8);
        return PACKET_DONE;
    default:
        return PACKET_UNKNOWN;
    }
}
