/* HSA's packets, which a process's compute queue speaks. They run one at a time, as if each had its barrier bit. */
#include "tests/emulator/log.h"
#include "tests/emulator/queues/queue.h"

#include <inttypes.h>

#include "kfd_ioctl.h"

/* Offsets in ROCr's amd_signal_t and amd_queue_t, which the firmware knows too. */
enum {
    SIGNAL_VALUE = 8,
    SIGNAL_MAILBOX = 16,
    SIGNAL_EVENT = 24,
    SIGNAL_START = 32,
    SIGNAL_END = 40,
};
enum {
    QUEUE_READ_INDEX = 128,
    QUEUE_SCRATCH_RING = 140,
    QUEUE_SCRATCH_DESCRIPTOR = 144,
    QUEUE_SCRATCH_ADDRESS = 160,
    QUEUE_SCRATCH_XCC_BYTES = 168,
    QUEUE_SCRATCH_LANE_BYTES = 176,
    QUEUE_PROPERTIES = 180,
    QUEUE_SCRATCH_LAST_PACKET = 184,
    QUEUE_INACTIVE_SIGNAL = 192,
};

#define DESCRIPTOR_PROPERTIES 56
#define PROPERTY_WAVE32 (1U << 10)
#define PROPERTY_PROFILING (1U << 3) /* of a queue */
#define ERROR_NO_SCRATCH 0x1
#define ERROR_WAVE32 0x400

enum packet_type {
    TYPE_VENDOR = 0,
    TYPE_INVALID = 1,
    TYPE_KERNEL_DISPATCH = 2,
    TYPE_BARRIER_AND = 3,
    TYPE_BARRIER_OR = 5,
};

enum vendor_format {
    VENDOR_PM4 = 1,
    VENDOR_BARRIER_VALUE = 2,
};

union packet {
    struct shader_packet dispatch;
    struct {
        uint8_t type, flags, format, reserved[5];
        union {
            uint64_t dependencies[5];
            struct {
                uint64_t signal;
                int64_t reference, mask;
                uint32_t condition;
            };
        };
    };
};

static int64_t signal_value(struct queue *queue, uint64_t signal)
{
    return queue_load(queue, signal + SIGNAL_VALUE, 8);
}

/* A signal with no mailbox is only ever polled. */
static void set_signal(struct queue *queue, uint64_t signal, int64_t value)
{
    uint64_t mailbox = queue_load(queue, signal + SIGNAL_MAILBOX, 8);
    uint32_t event = queue_load(queue, signal + SIGNAL_EVENT, 4);

    queue_store(queue, signal + SIGNAL_VALUE, value, 8);
    if (!mailbox)
        return;
    queue_store(queue, mailbox, event, 8);
    queue->gpu->chip->interrupt(queue, CAUSE_END_OF_PIPE, event);
}

static void stamp(struct queue *queue, uint64_t signal, unsigned field)
{
    if (signal && queue_load(queue, queue->read_at - QUEUE_READ_INDEX + QUEUE_PROPERTIES, 4) & PROPERTY_PROFILING)
        queue_store(queue, signal + field, gpu_clock(), 8);
}

static enum progress refuse(struct queue *queue, uint32_t code)
{
    log_queue(queue, "bad_packet header=0x%08x code=%u", packet_word(queue, 0), code);
    queue->gpu->chip->interrupt(queue, CAUSE_BAD_PACKET, code);
    queue->stopped = true;
    return PACKET_UNKNOWN;
}

static enum progress barrier(struct queue *queue, const union packet *packet)
{
    unsigned named = 0, met = 0;

    for (size_t i = 0; i < COUNT(packet->dependencies); i++)
        if (packet->dependencies[i]) {
            named++;
            met += !signal_value(queue, packet->dependencies[i]);
        }
    return met == named || (met && packet->type == TYPE_BARRIER_OR) ? PACKET_DONE : PACKET_WAITS;
}

static enum progress barrier_value(struct queue *queue, const union packet *packet)
{
    if (!packet->signal)
        return PACKET_DONE;
    int64_t value = signal_value(queue, packet->signal) & packet->mask, reference = packet->reference;
    const bool holds[] = {value == reference, value != reference, value < reference, value >= reference};

    if (packet->condition >= COUNT(holds))
        return refuse(queue, EC_QUEUE_PACKET_VENDOR_UNSUPPORTED);
    return holds[packet->condition] ? PACKET_DONE : PACKET_WAITS;
}

/* COMPUTE_TMPRING_SIZE counts waves for each XCC on GFX9, and for each shader engine on GFX11. */
static void read_scratch(struct queue *queue, struct shader_launch *launch)
{
    const struct shader_layout *layout = &queue->gpu->chip->layout;
    uint32_t ring = queue_load(queue, launch->queue_address + QUEUE_SCRATCH_RING, 4);

    launch->scratch_address = queue_load(queue, launch->queue_address + QUEUE_SCRATCH_ADDRESS, 8);
    launch->scratch_waves = bits(ring, 0, 12) * (layout->isa == GFX942 ? launch->xccs : layout->engines);
    launch->scratch_wave_bytes = bits(ring, 12, 15) * (layout->isa == GFX942 ? 1024 : 256);
}

/* All that the queue says of its scratch, less the address, so that a test can compare two runtimes. */
static void log_scratch(struct queue *queue, const struct shader_launch *launch)
{
    uint64_t base = queue_load(queue, launch->queue_address + QUEUE_SCRATCH_DESCRIPTOR, 8);
    uint64_t rest = queue_load(queue, launch->queue_address + QUEUE_SCRATCH_DESCRIPTOR + 8, 8);

    log_queue(
        queue,
        "scratch waves=%u wave_bytes=%u lane_bytes=%" PRIu64 " xcc_bytes=%" PRIu64 " descriptor=%#" PRIx64 ",%#" PRIx64,
        launch->scratch_waves, launch->scratch_wave_bytes,
        queue_load(queue, launch->queue_address + QUEUE_SCRATCH_LANE_BYTES, 4),
        queue_load(queue, launch->queue_address + QUEUE_SCRATCH_XCC_BYTES, 8), base - launch->scratch_address, rest);
}

/* As the firmware's pseudocode in ROCr's AsyncReclaimMainScratch. The queue's size is for a lane of a wave of 64, and
 * InitScratchSRD halves it for waves of 32. Of our chips only GFX942 has the firmware that looks at the index. */
static bool scratch_suffices(struct queue *queue, const struct shader_launch *launch, bool wave32)
{
    uint64_t lane_bytes = queue_load(queue, launch->queue_address + QUEUE_SCRATCH_LANE_BYTES, 4);

    return launch->packet.private_bytes <= lane_bytes * (wave32 ? 2 : 1) &&
           (queue->gpu->chip->layout.isa != GFX942 ||
            launch->packet_index <= queue_load(queue, launch->queue_address + QUEUE_SCRATCH_LAST_PACKET, 8));
}

/* With too little scratch, the firmware puts an error in the queue's inactive signal and waits until it is cleared. */
static enum progress start(struct queue *queue, const struct shader_packet *packet, uint64_t address)
{
    struct shader_launch launch = {.packet = *packet,
                                   .first_xcc = queue->xcc,
                                   .xccs = queue->gpu->partition_xccs,
                                   .packet_address = address,
                                   .packet_index = queue->read,
                                   .queue_address = queue->read_at - QUEUE_READ_INDEX};

    if (packet->private_bytes) {
        uint64_t inactive = queue_load(queue, launch.queue_address + QUEUE_INACTIVE_SIGNAL, 8);
        bool wave32 = queue_load(queue, packet->descriptor + DESCRIPTOR_PROPERTIES, 2) & PROPERTY_WAVE32;

        if (inactive && signal_value(queue, inactive))
            return PACKET_WAITS;
        read_scratch(queue, &launch);
        if (!scratch_suffices(queue, &launch, wave32)) {
            if (!inactive)
                return refuse(queue, EC_QUEUE_PACKET_UNSUPPORTED);
            set_signal(queue, inactive, ERROR_NO_SCRATCH | (wave32 ? ERROR_WAVE32 : 0));
            return PACKET_WAITS;
        }
    }
    if (!isolation_admits(queue))
        return PACKET_WAITS;
    if (packet->private_bytes)
        log_scratch(queue, &launch);
    stamp(queue, packet->completion, SIGNAL_START);
    dispatch_start(queue, &launch);
    return PACKET_WAITS;
}

/* No trap handler runs, so a wave that traps or meets an unknown instruction only halts. */
static enum progress finish(struct queue *queue)
{
    enum shader_outcome outcome = dispatch_outcome(queue->dispatch);

    if (outcome == SHADER_BAD_LAUNCH)
        return refuse(queue, EC_QUEUE_PACKET_DISPATCH_REGISTER_INVALID);
    if (outcome != SHADER_DONE)
        return PACKET_WAITS;
    dispatch_free(queue->dispatch);
    return PACKET_DONE;
}

static enum progress run_packet(struct queue *queue, const union packet *packet, uint64_t address)
{
    if (queue->dispatch)
        return finish(queue);
    switch (packet->type) {
    case TYPE_INVALID:
        return PACKET_WAITS;
    case TYPE_KERNEL_DISPATCH:
        return start(queue, &packet->dispatch, address);
    case TYPE_BARRIER_AND:
    case TYPE_BARRIER_OR:
        return barrier(queue, packet);
    case TYPE_VENDOR:
        if (packet->format == VENDOR_BARRIER_VALUE)
            return barrier_value(queue, packet);
        /* Runtimes use PM4 only to flush caches, and there are none. */
        return packet->format == VENDOR_PM4 ? PACKET_DONE : refuse(queue, EC_QUEUE_PACKET_VENDOR_UNSUPPORTED);
    default:
        return refuse(queue, EC_QUEUE_PACKET_UNSUPPORTED);
    }
}

enum progress aql_step(struct queue *queue)
{
    uint64_t address = queue->base + queue->read * sizeof(union packet) % queue->size;
    union packet packet;

    packet_read(queue, &packet, sizeof(packet));
    enum progress progress = queue->stopped ? PACKET_WAITS : run_packet(queue, &packet, address);
    if (progress != PACKET_DONE || queue->stopped)
        return progress;
    queue->has_unlogged_work = packet.type != TYPE_KERNEL_DISPATCH; /* a dispatch is logged as it starts */
    queue_log_work(queue);
    if (packet.type != TYPE_KERNEL_DISPATCH)
        stamp(queue, packet.dispatch.completion, SIGNAL_START);
    stamp(queue, packet.dispatch.completion, SIGNAL_END);
    queue_store(queue, address, TYPE_INVALID, 2);
    queue_store(queue, queue->read_at, ++queue->read, 8);
    if (packet.dispatch.completion)
        set_signal(queue, packet.dispatch.completion, signal_value(queue, packet.dispatch.completion) - 1);
    return PACKET_DONE;
}
