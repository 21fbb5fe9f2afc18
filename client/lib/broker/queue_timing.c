#include "client/lib/broker/queue_timing.h"

#include "client/lib/broker/buffer.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#define NS_PER_SECOND UINT64_C(1000000000)

enum {
    SLOTS = GPUVALET_TIMED_MAX + 1 /* one may be cleared for work that then finds no room */
};

union slot {
    struct aql_signal signal;
    struct sdma_times copy;
};

struct queue_timing {
    uint64_t clock_hz;
    const volatile union slot *slots;
    _Atomic uint64_t count;          /* of timed work so far */
    _Atomic uint64_t tickets[SLOTS]; /* 0 while the slot is not valid */
};

static int prepare(struct gpuvalet_queue *queue)
{
    union slot *slots = NULL;
    uint64_t clock_hz;
    int r = gpuvalet_lease_fact(queue->lease, queue->gpu, GPUVALET_FACT_CLOCK_HZ, &clock_hz);

    if (r == 0 && (clock_hz == 0 || clock_hz > UINT64_MAX / NS_PER_SECOND))
        r = client_fail(-ENOTSUP, "the driver does not say how fast this GPU's clock runs");
    if (r == 0 && !queue->times)
        r = buffer_new_own(queue->lease, queue->gpu, GPUVALET_GTT, SLOTS * sizeof(*slots), false, &queue->times);
    if (r == 0)
        r = gpuvalet_buffer_map(queue->times, (void **)&slots);
    if (r < 0 || !slots)
        return r;
    struct queue_timing *timing = calloc(1, sizeof(*timing));
    if (!timing)
        return client_fail_memory();
    for (size_t i = 0; queue->engine == GPUVALET_AQL && i < SLOTS; i++)
        slots[i].signal.kind = AQL_SIGNAL_OF_USER;
    timing->clock_hz = clock_hz;
    timing->slots = slots;
    queue->timing = timing;
    return 0;
}

int gpuvalet_queue_set_timing(struct gpuvalet_queue *queue, int timed)
{
    int cancel_state;
    int r = lease_check(queue->lease);

    if (r < 0)
        return r;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&queue->submit_lock);
    r = timed && !queue->timing ? prepare(queue) : 0;
    queue->timed = timed && r == 0;
    pthread_mutex_unlock(&queue->submit_lock);
    pthread_setcancelstate(cancel_state, NULL);
    return r;
}

uint64_t timing_next_slot(struct gpuvalet_queue *queue)
{
    if (!queue->timed)
        return 0;
    size_t slot = queue->timing->count % SLOTS;
    queue->timing->tickets[slot] = 0;
    return gpuvalet_buffer_address(queue->times) + slot * sizeof(union slot);
}

void timing_take_slot(struct gpuvalet_queue *queue, uint64_t ticket)
{
    queue->timing->tickets[queue->timing->count % SLOTS] = ticket;
    queue->timing->count++;
}

/* In nanoseconds. The load acquires, so that the slot's ticket is checked again only after it. */
static uint64_t read_time(const struct queue_timing *timing, const volatile uint64_t *field)
{
    uint64_t ticks = __atomic_load_n(field, __ATOMIC_ACQUIRE);
    uint64_t hz = timing->clock_hz;

    return ticks / hz * NS_PER_SECOND + ticks % hz * NS_PER_SECOND / hz;
}

/* Takes no lock, since a submitter may hold that while it waits for room. */
static bool read_times(const struct gpuvalet_queue *queue, uint64_t ticket, uint64_t *start_ns, uint64_t *end_ns)
{
    const struct queue_timing *timing = queue->timing;
    uint64_t count = timing ? timing->count : 0;

    for (uint64_t age = 1; age <= count && age <= SLOTS; age++) {
        size_t index = (count - age) % SLOTS;
        const volatile union slot *slot = &timing->slots[index];

        if (timing->tickets[index] != ticket)
            continue;
        *start_ns = read_time(timing, queue->engine == GPUVALET_AQL ? &slot->signal.start : &slot->copy.start);
        *end_ns = read_time(timing, queue->engine == GPUVALET_AQL ? &slot->signal.end : &slot->copy.end);
        return timing->tickets[index] == ticket;
    }
    return false;
}

int gpuvalet_queue_times(struct gpuvalet_queue *queue, uint64_t ticket, uint64_t *start_ns, uint64_t *end_ns)
{
    int r = gpuvalet_queue_wait(queue, ticket, 0);

    if (r == 0 && ticket > 0 && read_times(queue, ticket, start_ns, end_ns))
        return 0;
    *start_ns = *end_ns = 0;
    if (r == -ETIMEDOUT)
        return client_fail(-EBUSY, "ticket %" PRIu64 " is not done; wait for it first", ticket);
    return r < 0 ? r
                 : client_fail(-ENODATA,
                               "ticket %" PRIu64 " has no times: a queue keeps those of its last %d launches, copies "
                               "and fills after gpuvalet_queue_set_timing()",
                               ticket, GPUVALET_TIMED_MAX);
}
