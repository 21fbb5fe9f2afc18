#include "client/output/progress.h"

#include "client/ipc/error.h"
#include "client/output/describe.h"
#include "common/base/scope.h"

#include <poll.h>
#include <unistd.h>

enum {
    /* A GPU whose last job has just ended is ready sooner than this, and that is no wait worth a message. */
    QUIET_WAIT_MS = 300
};

int library_result(int result)
{
    return result < 0 ? client_fail(result, "%s", gpuvalet_error()) : result;
}

const char *describe_granted_gpus(struct gpuvalet_lease *lease)
{
    size_t count = gpuvalet_lease_gpu_count(lease);
    AUTO_FREE const char **ids = must(calloc(count + 1, sizeof(*ids)));

    for (size_t i = 0; i < count; i++)
        ids[i] = gpuvalet_lease_gpu_id(lease, i);
    return describe_ids(ids, count);
}

void say_notices(struct gpuvalet_lease *lease)
{
    for (char *notice; (notice = gpuvalet_lease_take_notice(lease)); free(notice))
        say("%s", notice);
}

/* Only somebody who is watching wants to hear of progress, and not of every step in a long line. */
static bool is_worth_saying(uint32_t position, uint32_t said_position)
{
    return position <= said_position / 2 && tcgetpgrp(STDERR_FILENO) == getpgrp();
}

static void show_progress(struct gpuvalet_lease *lease, const char *wanted)
{
    struct pollfd watched = {.fd = gpuvalet_lease_fd(lease), .events = POLLIN};
    uint32_t said_position = 0;
    bool said_away = false;

    while (gpuvalet_lease_dispatch(lease) == GPUVALET_WAITING) {
        uint32_t position = gpuvalet_lease_place(lease);
        bool away = !gpuvalet_lease_is_connected(lease);

        if (position > 0 && said_position == 0) {
            say("waiting for %s: place %u in line (see `gpuvalet status`)", wanted, position);
            if (gpuvalet_lease_waits_for(lease))
                say("%s", gpuvalet_lease_waits_for(lease));
            said_position = position;
        } else if (position > 0 && is_worth_saying(position, said_position)) {
            say("waiting for %s: place %u in line", wanted, position);
            said_position = position;
        }
        say_notices(lease);
        if (away && !said_away)
            say("gpuvaletd has gone away; waiting for it to come back");
        said_away = away;
        (void)poll(&watched, 1, -1);
    }
    if (said_position > 0 && gpuvalet_lease_cause(lease) == GPUVALET_CAUSE_NONE)
        say("got %s", describe_granted_gpus(lease));
}

int acquire_with_progress(enum gpuvalet_kind kind, const struct gpuvalet_request *request, const char *wanted,
                          struct gpuvalet_lease **lease)
{
    int r = library_result(gpuvalet_lease_start(kind, request, lease));

    if (r < 0)
        return r;
    if (gpuvalet_lease_wait(*lease, QUIET_WAIT_MS) == -ETIMEDOUT)
        show_progress(*lease, wanted);
    r = library_result(gpuvalet_lease_wait(*lease, -1));
    say_notices(*lease);
    if (r < 0) {
        gpuvalet_lease_detach(*lease);
        *lease = NULL;
    }
    return r;
}
