/* Sets a device's isolation between leases. */
#include "daemon/state/device.h"

#include "daemon/engine/core/task_runner.h"
#include "daemon/host/gpu/isolation.h"
#include "daemon/loop/log.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct isolating {
    struct station *station;
    enum isolation_wish wish;
    bool changed;
};

int isolate_now(const struct server *server, const struct holder_search *search, enum isolation_wish wish,
                struct error *error)
{
    return wish == WISH_LEAVE ? 0
                              : isolation_set(search->root, server->options.state_directory, search->gpu,
                                              search->partition, wish == WISH_ON, error);
}

static int isolating_work(const struct server *server, void *data, struct error *error)
{
    struct isolating *isolating = data;
    struct holder_search search;

    if (!station_locate(server, device_slot(&server->policy, isolating->station->device), &search))
        return error_set(error, -ENODEV, "the driver no longer has it");
    int r = isolate_now(server, &search, isolating->wish, error);
    isolating->changed = r > 0;
    return r;
}

static void isolating_done(struct server *server, void *data, const char *failure)
{
    const struct isolating *isolating = data;
    struct station *station = isolating->station;

    if (task_was_interrupted(server, failure)) {
        station_isolate(station);
        return;
    }
    free(station->isolation_failure);
    station->isolation_failure = failure ? strdup(failure) : NULL;
    if (failure)
        log_message(LOG_ERR, "cannot set the isolation of GPU %s: %s", station->device->facts.id, failure);
    else if (isolating->wish != WISH_LEAVE)
        policy_isolation_seen(&server->policy, station->device, isolating->wish == WISH_ON, isolating->changed);
    policy_isolated(&server->policy, station->device);
    station_resume_cleans(station);
}

void station_isolate(struct station *station)
{
    static const struct task_kind kind = {"setting isolation", sizeof(struct isolating), isolating_work, isolating_done,
                                          NULL};
    struct isolating isolating = {station, device_isolation_wish(&station->server->policy, station->device), false};

    task_start(station->server, &kind, &isolating, sizeof(isolating), station->server->config.clean_timeout_ms);
}
