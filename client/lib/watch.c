/* gpuvalet_watch: a new list of the GPUs at each change, for a program with an event loop. */
#include "client/ipc/feed.h"
#include "client/lib/list.h"

#include <errno.h>
#include <stdlib.h>

struct gpuvalet_watch {
    struct feed feed;
};

int gpuvalet_watch_new(struct gpuvalet_watch **watch)
{
    *watch = calloc(1, sizeof(**watch));
    if (!*watch)
        return client_fail_memory();

    int r = feed_start(&(*watch)->feed);
    if (r < 0) {
        gpuvalet_watch_free(*watch);
        *watch = NULL;
    }
    return r;
}

int gpuvalet_watch_fd(const struct gpuvalet_watch *watch)
{
    return feed_fd(&watch->feed);
}

int gpuvalet_watch_dispatch(struct gpuvalet_watch *watch, struct gpuvalet_list **list)
{
    struct feed *feed = &watch->feed;
    bool was_away = feed->away;

    *list = NULL;
    if (feed_advance(feed)) {
        feed->status = NULL;
        int r = list_from_status(&feed->latest, list);
        return r < 0 ? r : 1;
    }
    if (feed->away && !was_away)
        return client_fail(-ECONNREFUSED, "gpuvaletd does not answer at %s; see `systemctl status gpuvalet`",
                           feed->daemon.path);
    return 0;
}

void gpuvalet_watch_free(struct gpuvalet_watch *watch)
{
    if (watch)
        feed_close(&watch->feed);
    free(watch);
}
