/* Holds an AQL queue until another queue has reached a ticket: see proto/ring/dependency.h.
 *
 * No packet does that everywhere. A barrier waits only for a signal to be zero, HIP trusts AMD's barrier on a value
 * only on some GPUs, and a PM4 wait can keep the queue from being preempted. A wave can always be. */
#include "shader.h"

KERNEL await(const GLOBAL uint32_t *counter, volatile GLOBAL uint32_t *note, uint32_t ticket, uint32_t queue,
             uint32_t counts_down)
{
    begin_kernel();
    note[0] = ticket;
    note[1] = queue;
    for (;;) {
        uint32_t value = __atomic_load_n(counter, __ATOMIC_RELAXED);

        if ((int32_t)((counts_down ? -value : value) - ticket) >= 0)
            break;
        __builtin_amdgcn_s_sleep(8);
    }
    note[1] = 0;
}
