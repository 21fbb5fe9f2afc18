/* The scheduler (MES), through which the driver maps queues one by one. It maps all at once, however many there are. */
#include "rx7900xtx.h"
#include "tests/emulator/log.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/queues/queue.h"
#include "tests/emulator/registers.h"

#include "mes_v11_api_def.h"
#include "v11_structs.h"

/* Drivers after 6.12 have this among the miscellaneous commands: an option's number, and then its value. */
#define MISC_CHANGE_CONFIG 8
#define OPTION_LIMIT_SINGLE_PROCESS 0

#define FIRST_VMID 8 /* the driver keeps the lower ones for its own rings */
#define VMIDS 8
#define USER_HQD 3       /* of a pipe; the kernel's own rings take the first two */
#define USER_SDMA_RING 2 /* sdma_v6_0_process_trap_irq leaves all but ring 0 to KFD */

union command {
    union MES_API_HEADER header;
    union MESAPI_SET_HW_RESOURCES resources;
    union MESAPI_SET_HW_RESOURCES_1 more_resources;
    union MESAPI__ADD_QUEUE add;
    union MESAPI__REMOVE_QUEUE remove;
    union MESAPI__SUSPEND suspend;
    union MESAPI__RESUME resume;
    union MESAPI__QUERY_MES_STATUS query;
    union MESAPI__MISC misc;
};

/* Without this the driver takes the command for failed (mes_v11_0_submit_pkt_and_poll_completion). */
static void succeed(struct gpu *gpu, struct MES_API_STATUS status)
{
    uint64_t value = status.api_completion_fence_value;

    kernel_write(gpu, status.api_completion_fence_addr, &value, sizeof(value));
}

/* Doorbells that rang while it was unmapped are lost, so it goes on from the write pointer in memory. */
static void start_user_queue(struct queue *queue, const union MESAPI__ADD_QUEUE *add)
{
    queue->user = true;
    /* amdgpu_mes_self_test, at each bind and wake, is alone in giving no ring size. */
    queue->self_test = !add->is_kfd_process && !add->gds_size;
    queue->vm = (struct vm){add->page_table_base_addr, FIRST_VMID + add->process_id % VMIDS, add->process_id};
    kernel_read(queue->gpu, add->wptr_addr, &queue->write, sizeof(queue->write));
    if (queue->kind == QUEUE_PM4)
        queue->write *= 4;
    if (queue->kind == QUEUE_AQL) {
        queue->read = queue_load(queue, queue->read_at, 8);
        dispatch_restore(queue, queue->mqd + offsetof(struct v11_compute_mqd, reserved_184));
    }
}

static void add_queue(struct gpu *gpu, const union MESAPI__ADD_QUEUE *add)
{
    struct queue *queue = queue_map(gpu, add->doorbell_offset);
    unsigned pipe = add->map_legacy_kq ? add->pipe_id : 0, slot = add->map_legacy_kq ? add->queue_id : USER_HQD;

    if (add->queue_type == MES_QUEUE_TYPE_GFX) {
        queue->ring_id = hqd_id(ME_GRAPHICS, pipe, slot);
        mqd_11_load_graphics(queue, add->mqd_addr);
    } else if (add->queue_type == MES_QUEUE_TYPE_COMPUTE) {
        queue->ring_id = hqd_id(ME_COMPUTE, pipe, slot);
        hqd_load(queue, add->mqd_addr);
    } else {
        queue->ring_id = USER_SDMA_RING;
        mqd_11_load_sdma(queue, add->mqd_addr);
    }
    if (!add->map_legacy_kq)
        start_user_queue(queue, add);
    if (queue->user && !add->is_kfd_process && gpu->faults.user_queue_noop)
        queue_unmap(queue);
    succeed(gpu, add->api_status);
}

static bool refuses_preemption(const struct queue *queue)
{
    bool refuses = queue->user && queue->vm.pasid == queue->gpu->faults.hung_queue && queue_has_work(queue);

    if (refuses)
        log_queue(queue, "preemption_failed");
    return refuses;
}

static enum progress remove_queue(struct gpu *gpu, const union MESAPI__REMOVE_QUEUE *remove)
{
    struct queue *queue = queue_find(gpu, remove->doorbell_offset);

    if (queue && queue->user) {
        if (gpu->faults.scheduler_hang)
            return PACKET_WAITS;
        if (refuses_preemption(queue))
            return PACKET_DONE;
        mqd_11_save(queue);
        queue_unmap(queue);
    } else if (queue) {
        queue_drop_ring(queue);
    }
    succeed(gpu, remove->api_status);
    return PACKET_DONE;
}

/* The driver suspends all queues only for the moment that it takes to remove some. Here they run on meanwhile. */
static void suspend(struct gpu *gpu, const union MESAPI__SUSPEND *suspend)
{
    FOR_EACH_QUEUE(queue, gpu)
        if (refuses_preemption(queue))
            return;
    succeed(gpu, suspend->api_status);
}

/* amdgpu_mes_update_enforce_isolation asks for this only if the firmware has the cleaner shader. */
static void limit_to_one_process(struct gpu *gpu, bool limit)
{
    struct partition *whole = &gpu->partitions[0];

    whole->one_process_at_a_time = whole->cleans_between_processes = limit;
    whole->running_pasid = 0;
}

/* The registers that the driver waits for tell of flushes, which take no time here. */
static void miscellaneous(struct gpu *gpu, const union MESAPI__MISC *misc)
{
    if (misc->opcode == MESAPI_MISC__WRITE_REG)
        register_write(gpu, misc->write_reg.reg_offset, misc->write_reg.reg_value);
    if (misc->opcode == MESAPI_MISC__READ_REG)
        kernel_write(gpu, misc->read_reg.buffer_addr, &(uint32_t){register_read(gpu, misc->read_reg.reg_offset)}, 4);
    if (misc->opcode == MISC_CHANGE_CONFIG && misc->data[0] == OPTION_LIMIT_SINGLE_PROCESS)
        limit_to_one_process(gpu, misc->data[1] & 1);
    succeed(gpu, misc->api_status);
}

static enum progress run_command(struct gpu *gpu, const union command *command)
{
    switch (command->header.opcode) {
    case MES_SCH_API_SET_HW_RSRC:
        succeed(gpu, command->resources.api_status);
        return PACKET_DONE;
    case MES_SCH_API_SET_HW_RSRC_1:
        succeed(gpu, command->more_resources.api_status);
        return PACKET_DONE;
    case MES_SCH_API_ADD_QUEUE:
        add_queue(gpu, &command->add);
        return PACKET_DONE;
    case MES_SCH_API_REMOVE_QUEUE:
        return remove_queue(gpu, &command->remove);
    case MES_SCH_API_SUSPEND:
        suspend(gpu, &command->suspend);
        return PACKET_DONE;
    case MES_SCH_API_RESUME:
        succeed(gpu, command->resume.api_status);
        return PACKET_DONE;
    case MES_SCH_API_RESET: /* of one queue. It fails, and the driver then resets the GPU. */
        return PACKET_DONE;
    case MES_SCH_API_QUERY_SCHEDULER_STATUS: /* also the fence behind every other command */
        succeed(gpu, command->query.api_status);
        return PACKET_DONE;
    case MES_SCH_API_MISC:
        miscellaneous(gpu, &command->misc);
        return PACKET_DONE;
    default:
        return PACKET_UNKNOWN;
    }
}

enum progress mes_step(struct queue *ring)
{
    union command command;

    packet_read(ring, &command, sizeof(command));
    if (command.header.type != MES_API_TYPE_SCHEDULER) /* padding */
        return packet_done(ring, 1);
    enum progress progress = run_command(ring->gpu, &command);
    return progress == PACKET_DONE ? packet_done(ring, API_FRAME_SIZE_IN_DWORDS) : progress;
}
