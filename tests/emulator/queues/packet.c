/* What every engine does with a packet: read it, reach memory for it, and go past it. */
#include <inttypes.h>
#include <string.h>

#include "tests/emulator/log.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/queues/queue.h"

const struct vm *queue_vm(const struct queue *queue)
{
    return queue->ib ? &queue->ib_vm : &queue->vm;
}

/* The kernel's rings go on after a fault, as the driver has the hubs redirect it to a dummy page. */
static void fault(struct queue *queue, uint64_t address, enum shader_access access)
{
    if (queue->stopped)
        return;
    log_queue(queue, "vm_fault address=%#" PRIx64, address);
    queue->stopped = queue->user;
    queue->gpu->chip->report_fault(queue, address, access);
}

bool queue_transfer(struct queue *queue, enum shader_access access, uint64_t address, void *data, uint64_t size)
{
    uint64_t done = queue->stopped ? 0 : vm_transfer(queue->gpu, queue_vm(queue), access, address, data, size);

    if (done == size)
        return true;
    if (access != SHADER_WRITE)
        memset(data, 0, size);
    fault(queue, address + done, access);
    return false;
}

uint64_t queue_load(struct queue *queue, uint64_t address, size_t size)
{
    uint64_t value = 0;

    queue_transfer(queue, SHADER_READ, address, &value, size);
    return value;
}

void queue_store(struct queue *queue, uint64_t address, uint64_t value, size_t size)
{
    queue_transfer(queue, SHADER_WRITE, address, &value, size);
}

void queue_fill(struct queue *queue, uint64_t address, uint32_t word, uint64_t size)
{
    uint64_t done = vm_fill(queue->gpu, queue_vm(queue), address, word, size);

    if (done < size)
        fault(queue, address + done, SHADER_WRITE);
}

uint32_t packet_word(struct queue *queue, unsigned index)
{
    uint64_t start = queue->kind == QUEUE_AQL ? queue->read * sizeof(struct shader_packet) : queue->read;

    return queue_load(queue, queue->ib ? queue->ib + 4 * index : queue->base + (start + 4 * index) % queue->size, 4);
}

uint64_t packet_pair(struct queue *queue, unsigned index)
{
    return join(packet_word(queue, index), packet_word(queue, index + 1));
}

/* Word by word from the first, because a packet can wrap around the ring, and its header is published last. */
void packet_read(struct queue *queue, void *packet, size_t size)
{
    for (unsigned i = 0; i < size / 4; i++)
        memcpy((uint8_t *)packet + 4 * i, &(uint32_t){packet_word(queue, i)}, 4);
}

enum progress packet_done(struct queue *queue, unsigned words)
{
    if (queue->stopped)
        return PACKET_WAITS;
    if (!queue->ib)
        queue->read += 4ULL * words;
    else if ((queue->ib += 4ULL * words) >= queue->ib_end)
        queue->ib = 0;
    return PACKET_DONE;
}

/* Goes into an indirect buffer. On a kernel ring it has a VMID, and unless that is 0 it is a process's submission. */
enum progress packet_call(struct queue *queue, unsigned words, uint64_t ib, unsigned ib_words, unsigned vmid)
{
    bool submission = !queue->user && vmid;

    if (submission && queue->gpu->faults.ring_hang)
        return PACKET_WAITS;
    packet_done(queue, words);
    queue->ib_vm = submission ? queue->gpu->chip->vm_of(queue, vmid) : queue->vm;
    queue->ib = ib_words ? ib : 0;
    queue->ib_end = ib + 4ULL * ib_words;
    if (submission)
        log_queue(queue, "work bytes=0");
    return PACKET_DONE;
}

/* PM4's WAIT_REG_MEM and SDMA's POLL_REGMEM number their comparisons alike. */
bool packet_compare(unsigned function, uint32_t value, uint32_t reference)
{
    bool less = value < reference, equal = value == reference;
    const bool results[8] = {true, less, less || equal, equal, !equal, !less, !less && !equal};

    return results[function % 8];
}
