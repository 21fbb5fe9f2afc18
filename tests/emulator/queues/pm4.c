/* The command processor's own packets, which the kernel's rings speak. soc15d.h has their fields. */
#include <sys/param.h>

#include "tests/emulator/queues/queue.h"
#include "tests/emulator/registers.h"

#include "soc15d.h"

#define FILLER_COUNT 0x3fff /* a NOP with this count is one word long */
#define COPY_FROM_CLOCK 9

static uint64_t named_register(struct queue *queue, uint32_t number)
{
    return queue->gpu->chip->register_of(queue, number);
}

static void write_data(struct queue *queue, unsigned words)
{
    uint32_t control = packet_word(queue, 1);

    for (unsigned i = 4; i < words; i++) {
        unsigned step = control & WR_ONE_ADDR ? 0 : i - 4;

        if (control & WRITE_DATA_DST_SEL(0xf))
            queue_store(queue, packet_pair(queue, 2) + 4 * step, packet_word(queue, i), 4);
        else
            register_write(queue->gpu, named_register(queue, packet_word(queue, 2)) + step, packet_word(queue, i));
    }
}

/* The driver copies only the clock or a register, and only to memory. */
static void copy_data(struct queue *queue)
{
    uint32_t control = packet_word(queue, 1);
    uint64_t value = bits(control, 0, 4) == COPY_FROM_CLOCK
                         ? gpu_clock()
                         : register_read(queue->gpu, named_register(queue, packet_word(queue, 2)));

    queue_store(queue, packet_pair(queue, 4), value, bits(control, 16, 1) ? 8 : 4);
}

/* Only a word into GDS, and GDS to memory. What lies beyond the VMID's window is dropped. */
static enum progress dma_data(struct queue *queue)
{
    uint32_t route = packet_word(queue, 1) & (PACKET3_DMA_DATA_SRC_SEL(3U) | PACKET3_DMA_DATA_DST_SEL(3U));
    uint32_t source = packet_word(queue, 2), size = bits(packet_word(queue, 6), 0, 26);
    uint64_t target = packet_pair(queue, 4), window_size;

    if (!queue->gpu->chip->gds_of)
        return PACKET_UNKNOWN;
    uint8_t *window = queue->gpu->chip->gds_of(queue, &window_size);
    if (route == (PACKET3_DMA_DATA_SRC_SEL(2U) | PACKET3_DMA_DATA_DST_SEL(1U))) {
        for (uint64_t i = target; i < MIN(target + size, window_size) && (source || !queue->gpu->faults.gds_noop); i++)
            window[i] = source >> i % 4 * 8;
    } else if (route != (PACKET3_DMA_DATA_SRC_SEL(1U) | PACKET3_DMA_DATA_DST_SEL(3U))) {
        return PACKET_UNKNOWN;
    } else if (source < window_size) {
        queue_transfer(queue, SHADER_WRITE, target, window + source, MIN(size, window_size - source));
    }
    return PACKET_DONE;
}

/* The registers that the driver waits for tell of flushes, which take no time here. */
static bool wait_is_over(struct queue *queue)
{
    uint32_t control = packet_word(queue, 1);

    return !(control & WAIT_REG_MEM_MEM_SPACE(1)) ||
           packet_compare(bits(control, 0, 3), queue_load(queue, packet_pair(queue, 2), 4) & packet_word(queue, 5),
                          packet_word(queue, 4));
}

static void release_memory(struct queue *queue)
{
    uint32_t control = packet_word(queue, 2), data = control & DATA_SEL(7U);

    if (data)
        queue_store(queue, packet_pair(queue, 3), packet_pair(queue, 5), data == DATA_SEL(1U) ? 4 : 8);
    if (control & INT_SEL(7))
        queue->gpu->chip->interrupt(queue, CAUSE_END_OF_PIPE, packet_word(queue, 7));
}

static enum progress run_packet(struct queue *queue, unsigned opcode, unsigned words)
{
    switch (opcode) {
    case PACKET3_NOP:
    case PACKET3_PRED_EXEC:
    case PACKET3_EVENT_WRITE:
    case PACKET3_ACQUIRE_MEM:
    case PACKET3_SET_CONFIG_REG:
    case PACKET3_SET_SH_REG:
    case PACKET3_INVALIDATE_TLBS:
    /* The state of a graphics ring, on which nothing is drawn. */
    case PACKET3_CLEAR_STATE:
    case PACKET3_CONTEXT_CONTROL:
    case PACKET3_FRAME_CONTROL:
    case PACKET3_PFP_SYNC_ME:
    case PACKET3_PREAMBLE_CNTL:
    case PACKET3_SET_CONTEXT_REG:
        return PACKET_DONE;
    case PACKET3_SET_UCONFIG_REG:
        register_write(queue->gpu, named_register(queue, PACKET3_SET_UCONFIG_REG_START + packet_word(queue, 1)),
                       packet_word(queue, 2));
        return PACKET_DONE;
    case PACKET3_WRITE_DATA:
        write_data(queue, words);
        return PACKET_DONE;
    case PACKET3_COPY_DATA:
        copy_data(queue);
        return PACKET_DONE;
    case PACKET3_DMA_DATA:
        return dma_data(queue);
    case PACKET3_WAIT_REG_MEM:
        return wait_is_over(queue) ? PACKET_DONE : PACKET_WAITS;
    case PACKET3_RELEASE_MEM:
        release_memory(queue);
        return PACKET_DONE;
    case PACKET3_RUN_CLEANER_SHADER:
        return cleaner_run(queue);
    default:
        return queue->user ? PACKET_UNKNOWN : queue->gpu->chip->queue_packet(queue);
    }
}

enum progress pm4_step(struct queue *queue)
{
    uint32_t header = packet_word(queue, 0);
    unsigned opcode = CP_PACKET3_GET_OPCODE(header), words = CP_PACKET_GET_COUNT(header) + 2;

    if (CP_PACKET_GET_TYPE(header) != PACKET_TYPE3 || CP_PACKET_GET_COUNT(header) == FILLER_COUNT)
        return packet_done(queue, 1);
    if (opcode == PACKET3_INDIRECT_BUFFER)
        return packet_call(queue, words, packet_pair(queue, 1) & ~3ULL, bits(packet_word(queue, 3), 0, 20),
                           bits(packet_word(queue, 3), 24, 4));
    if (opcode == PACKET3_COND_EXEC) /* a zero in memory skips so many words */
        return packet_done(queue, words + (queue_load(queue, packet_pair(queue, 1), 4) ? 0 : packet_word(queue, 4)));
    enum progress progress = run_packet(queue, opcode, words);
    return progress == PACKET_DONE ? packet_done(queue, words) : progress;
}
