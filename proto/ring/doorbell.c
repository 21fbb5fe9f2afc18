#include "proto/ring/doorbell.h"

#include <errno.h>
#include <sys/eventfd.h>

int doorbell_ring(struct doorbell_page *page, int kick, uint64_t value)
{
    doorbell_barrier();
    atomic_store(&page->value, value);
    if (!atomic_load(&page->relay_asleep) || !atomic_exchange(&page->relay_asleep, 0))
        return 0;
    return eventfd_write(kick, 1) < 0 ? -errno : 0;
}
