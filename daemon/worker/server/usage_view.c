#include "daemon/worker/server/usage_view.h"

#include "common/base/scope.h"

#include <poll.h>
#include <sys/mman.h>

enum {
    TURN_TRIES = 2000, /* a worker that died in its turn keeps it until the daemon notices */
    PAUSE_MS_MAX = 7,
};

int usage_view_open(struct usage_view *view, int fd, uint64_t row, struct error *error)
{
    /* If it kept the descriptor, a compromised worker could truncate the file under the daemon's mapping. */
    AUTO_CLOSE int file = fd;

    if (row >= USAGE_ROWS)
        return error_set(error, -EINVAL, "the table of what leases use has no such row");
    void *table = mmap(NULL, sizeof(*view->table), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (table == MAP_FAILED)
        return error_set(error, -errno, "cannot map the table of what leases use: %m");
    view->table = table;
    view->row = &view->table->rows[row];
    return 0;
}

void usage_view_publish(const struct usage_view *view, enum resource resource, uint64_t amount)
{
    if (view->row)
        view->row->amounts[resource] = amount;
}

struct other_usage usage_view_others(const struct usage_view *view, enum resource resource)
{
    const struct usage_row *own = view->row;
    struct other_usage use = {0};

    if (!own || (resource != RESOURCE_HOST_MEMORY && !own->gpu_id))
        return use;
    for (uint64_t i = 0; i < view->table->rows_used && i < USAGE_ROWS; i++) {
        const struct usage_row *row = &view->table->rows[i];
        if (row != own && row->lease && (resource == RESOURCE_HOST_MEMORY || row->gpu_id == own->gpu_id))
            *(row->owner == own->owner ? &use.same_user : &use.other_users) += row->amounts[resource];
    }
    return use;
}

void usage_view_await_turn(const struct usage_view *view)
{
    for (int tries = 1;; tries++) {
        usage_view_publish(view, RESOURCE_OWN_QUEUES, 1);
        if (usage_view_others(view, RESOURCE_OWN_QUEUES).same_user == 0 || tries == TURN_TRIES)
            return;
        usage_view_publish(view, RESOURCE_OWN_QUEUES, 0);
        /* The pause depends on the row, so that two workers that have collided do not collide again. */
        poll(NULL, 0, 1 + (int)((view->row - view->table->rows) % PAUSE_MS_MAX));
    }
}
