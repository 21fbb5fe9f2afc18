#include "daemon/worker/server/usage_table.h"

#include "common/base/scope.h"

#include <poll.h>
#include <sys/mman.h>

enum {
    TURN_TRIES = 2000, /* a worker that died in its turn keeps it until the daemon notices */
    PAUSE_MS_MAX = 7,
};

int share_open(struct share *share, int fd, uint64_t row, struct error *error)
{
    /* With the descriptor, a worker that was taken over could cut the file short under the daemon. */
    AUTO_CLOSE int file = fd;

    if (row >= USAGE_ROWS)
        return error_set(error, -EINVAL, "the table of what leases use has no such row");
    void *table = mmap(NULL, sizeof(*share->table), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (table == MAP_FAILED)
        return error_set(error, -errno, "cannot map the table of what leases use: %m");
    share->table = table;
    share->row = &share->table->rows[row];
    return 0;
}

void share_publish(const struct share *share, enum resource resource, uint64_t amount)
{
    if (share->row)
        share->row->amounts[resource] = amount;
}

struct share_use share_look(const struct share *share, enum resource resource)
{
    const struct usage_row *own = share->row;
    struct share_use use = {0};

    if (!own || (resource != RESOURCE_HOST_MEMORY && !own->gpu_id))
        return use;
    for (uint64_t i = 0; i < share->table->rows_used && i < USAGE_ROWS; i++) {
        const struct usage_row *row = &share->table->rows[i];
        if (row != own && row->lease && (resource == RESOURCE_HOST_MEMORY || row->gpu_id == own->gpu_id))
            *(row->party == own->party ? &use.user : &use.strangers) += row->amounts[resource];
    }
    return use;
}

void share_await_turn(const struct share *share)
{
    for (int tries = 1;; tries++) {
        share_publish(share, RESOURCE_OWN_QUEUES, 1);
        if (share_look(share, RESOURCE_OWN_QUEUES).user == 0 || tries == TURN_TRIES)
            return;
        share_publish(share, RESOURCE_OWN_QUEUES, 0);
        /* By the row, so that two who have met do not meet again. */
        poll(NULL, 0, 1 + (int)((share->row - share->table->rows) % PAUSE_MS_MAX));
    }
}
