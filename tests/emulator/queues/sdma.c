/* The copy engines' packets, which also write page tables and wipe VRAM. */
#include <sys/param.h>

#include "tests/emulator/queues/queue.h"
#include "tests/emulator/registers.h"

#include "sdma_v6_0_0_pkt_open.h"

#define FIELD(word, name) ((word) >> SDMA_PKT_##name##_shift & SDMA_PKT_##name##_mask)
#define ATOMIC_ADD_32 15
#define ATOMIC_ADD_64 47

static void copy(struct queue *queue)
{
    static uint8_t buffer[64 * KIB];
    uint64_t size = FIELD(packet_word(queue, 1), COPY_LINEAR_COUNT_count) + 1ULL;
    uint64_t from = packet_pair(queue, 3), to = packet_pair(queue, 5);

    queue->unlogged_bytes += size;
    for (uint64_t done = 0, part; done < size; done += part) {
        part = MIN(size - done, sizeof(buffer));
        if (!queue_transfer(queue, SHADER_READ, from + done, buffer, part) ||
            !queue_transfer(queue, SHADER_WRITE, to + done, buffer, part))
            return;
    }
}

/* By bytes or by words. Either way the count is in bytes. */
static void fill(struct queue *queue)
{
    bool by_words = FIELD(packet_word(queue, 0), CONSTANT_FILL_HEADER_fillsize);
    uint32_t pattern = packet_word(queue, 3);
    uint64_t size = (FIELD(packet_word(queue, 4), CONSTANT_FILL_COUNT_count) | (by_words ? 3 : 0)) + 1ULL;

    if (!queue->user &&
        (queue_vm(queue)->vmid ? !pattern && queue->gpu->faults.fill_noop : queue->gpu->faults.wipe_noop))
        return;
    queue->unlogged_bytes += size;
    queue_fill(queue, packet_pair(queue, 1), by_words ? pattern : (pattern & 0xff) * 0x01010101U, size);
}

/* Returns how many words of data the packet has. */
static unsigned write_words(struct queue *queue)
{
    unsigned count = FIELD(packet_word(queue, 3), WRITE_UNTILED_DW_3_count) + 1;
    uint64_t address = packet_pair(queue, 1);

    queue->unlogged_bytes += 4ULL * count;
    for (unsigned i = 0; i < count; i++)
        queue_store(queue, address + 4ULL * i, packet_word(queue, 4 + i), 4);
    return count;
}

static void write_page_entries(struct queue *queue)
{
    uint64_t table = packet_pair(queue, 1), flags = packet_pair(queue, 3), page = packet_pair(queue, 5);
    uint64_t step = packet_pair(queue, 7), count = packet_word(queue, 9) + 1ULL;

    for (uint64_t i = 0; i < count; i++)
        queue_store(queue, table + 8 * i, (page + i * step) | flags, 8);
}

/* The registers that the driver waits for tell of flushes, which take no time here. */
static bool poll_is_over(struct queue *queue, uint32_t header)
{
    return !FIELD(header, POLL_REGMEM_HEADER_mem_poll) ||
           packet_compare(FIELD(header, POLL_REGMEM_HEADER_func),
                          queue_load(queue, packet_pair(queue, 1), 4) & packet_word(queue, 4), packet_word(queue, 3));
}

static enum progress add(struct queue *queue, unsigned operation)
{
    uint64_t address = packet_pair(queue, 1);
    size_t size = operation == ATOMIC_ADD_64 ? 8 : 4;

    if (operation != ATOMIC_ADD_32 && operation != ATOMIC_ADD_64)
        return PACKET_UNKNOWN;
    queue_store(queue, address, queue_load(queue, address, size) + packet_pair(queue, 3), size);
    return packet_done(queue, 8);
}

static unsigned words_to_skip(struct queue *queue)
{
    bool run = queue_load(queue, packet_pair(queue, 1), 4) == packet_word(queue, 3);

    return run ? 0 : FIELD(packet_word(queue, 4), COND_EXE_EXEC_COUNT_exec_count);
}

enum progress sdma_step(struct queue *queue)
{
    uint32_t header = packet_word(queue, 0);
    unsigned opcode = FIELD(header, NOP_HEADER_op);

    if (opcode == SDMA_OP_COPY || opcode == SDMA_OP_CONST_FILL || opcode == SDMA_OP_WRITE)
        queue->has_unlogged_work = true;
    else
        queue_log_work(queue);
    switch (opcode) {
    case SDMA_OP_NOP:
        return packet_done(queue, 1 + FIELD(header, NOP_HEADER_count));
    case SDMA_OP_COPY:
        if (FIELD(header, COPY_LINEAR_HEADER_sub_op) != SDMA_SUBOP_COPY_LINEAR)
            return PACKET_UNKNOWN;
        copy(queue);
        return packet_done(queue, 7);
    case SDMA_OP_CONST_FILL:
        fill(queue);
        return packet_done(queue, 5);
    case SDMA_OP_WRITE:
        return packet_done(queue, 4 + write_words(queue));
    case SDMA_OP_PTEPDE:
        write_page_entries(queue);
        return packet_done(queue, 10);
    case SDMA_OP_INDIRECT:
        return packet_call(queue, 6, packet_pair(queue, 1), FIELD(packet_word(queue, 3), INDIRECT_IB_SIZE_ib_size),
                           FIELD(header, INDIRECT_HEADER_vmid));
    case SDMA_OP_FENCE:
        queue_store(queue, packet_pair(queue, 1), packet_word(queue, 3), 4);
        return packet_done(queue, 4);
    case SDMA_OP_TRAP:
        queue->gpu->chip->interrupt(queue, CAUSE_SDMA_TRAP, packet_word(queue, 1));
        return packet_done(queue, 2);
    case SDMA_OP_COND_EXE:
        return packet_done(queue, 5 + words_to_skip(queue));
    case SDMA_OP_POLL_REGMEM:
        if (FIELD(header, POLL_REGMEM_HEADER_sub_op) == SDMA_SUBOP_VM_INVALIDATION)
            return packet_done(queue, 4);
        return poll_is_over(queue, header) ? packet_done(queue, 6) : PACKET_WAITS;
    case SDMA_OP_ATOMIC:
        return add(queue, FIELD(header, ATOMIC_HEADER_atomic_op));
    case SDMA_OP_TIMESTAMP:
        /* The other kinds set or read a counter of the engine's own. ROCr keeps the address to a multiple of 32. */
        if (FIELD(header, TIMESTAMP_GET_GLOBAL_HEADER_sub_op) != SDMA_SUBOP_TIMESTAMP_GET_GLOBAL)
            return PACKET_UNKNOWN;
        queue_store(queue, packet_pair(queue, 1) & ~31ULL, gpu_clock(), 8);
        return packet_done(queue, 3);
    case SDMA_OP_SRBM_WRITE:
        register_write(queue->gpu, packet_word(queue, 1), packet_word(queue, 2));
        return packet_done(queue, 3);
    case SDMA_OP_GCR_REQ: /* cache control, which GFX9 does not have */
        return queue->gpu->chip->layout.isa == GFX942 ? PACKET_UNKNOWN : packet_done(queue, 5);
    default:
        return PACKET_UNKNOWN;
    }
}

/* The kernel's own, of which each engine has one. */
void sdma_stop_ring(struct gpu *gpu, unsigned engine)
{
    FOR_EACH_QUEUE(ring, gpu)
        if (ring->kind == QUEUE_SDMA && !ring->user && ring->sdma_engine == engine)
            queue_unmap(ring);
}
