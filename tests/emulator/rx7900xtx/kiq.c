/* The scheduler's second pipe, which speaks PM4. It maps the scheduler's own ring, and for Linux 6.1 all the others. */
#include "rx7900xtx.h"
#include "tests/emulator/queues/queue.h"

#include "nvd.h"

/* gfx11_kiq_map_queues */
enum engine {
    ENGINE_COMPUTE = 0,
    ENGINE_GRAPHICS = 4,
    ENGINE_SCHEDULER = 5,
};

static enum progress map_ring(struct queue *kiq)
{
    uint32_t control = packet_word(kiq, 1), engine = bits(control, 26, 3);
    uint64_t mqd = packet_pair(kiq, 3);

    if (engine != ENGINE_COMPUTE && engine != ENGINE_GRAPHICS && engine != ENGINE_SCHEDULER)
        return PACKET_UNKNOWN;
    struct queue *ring = queue_map(kiq->gpu, bits(packet_word(kiq, 2), 2, 26));
    ring->ring_id = hqd_id(engine == ENGINE_SCHEDULER ? ME_SCHEDULER : bits(control, 18, 2), bits(control, 16, 2),
                           bits(control, 13, 3));
    if (engine == ENGINE_GRAPHICS)
        mqd_11_load_graphics(ring, mqd);
    else
        hqd_load(ring, mqd);
    if (engine == ENGINE_SCHEDULER)
        ring->step = mes_step;
    return PACKET_DONE;
}

enum progress kiq_packet(struct queue *kiq)
{
    switch (CP_PACKET3_GET_OPCODE(packet_word(kiq, 0))) {
    case PACKET3_SET_RESOURCES:
        return PACKET_DONE;
    case PACKET3_MAP_QUEUES:
        return map_ring(kiq);
    default:
        return PACKET_UNKNOWN;
    }
}
