#include "daemon/engine/setup.h"

#include "common/base/scope.h"
#include "daemon/engine/core/leases.h"
#include "daemon/engine/core/name_service.h"
#include "daemon/engine/core/notify_command.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/engine/lease/kept_memory.h"
#include "daemon/engine/lease/usage.h"
#include "daemon/engine/machine/bookings.h"
#include "daemon/engine/machine/device_watch.h"
#include "daemon/engine/machine/discovery.h"
#include "daemon/engine/machine/drains.h"
#include "daemon/engine/machine/health_check.h"
#include "daemon/engine/machine/history_trim.h"
#include "daemon/engine/machine/pid_reuse.h"
#include "daemon/engine/machine/repartition.h"
#include "daemon/engine/machine/resets.h"
#include "daemon/engine/machine/status_scan.h"

#include <unistd.h>

void engine_init(struct engine *engine, struct loop *loop, struct state *state, struct reporter *reporter,
                 void (*flush_lease)(struct lease *lease))
{
    engine->loop = loop;
    engine->state = state;
    engine->policy = &state->policy;
    engine->reporter = reporter;
    engine->host = (struct host){*state->options, GATE_ABSENT, -1, -1, -1};
    engine->flush_lease = flush_lease;
}

static void on_clock_jump(void *context)
{
    struct engine *engine = context;

    if (!engine->policy->running)
        return;
    bookings_apply(engine);
    leases_reset_timers(engine);
}

int engine_open(struct engine *engine)
{
    static int (*const parts[])(struct engine *) = {
        discovery_open,    device_watch_open, resets_open,       status_scan_open, drains_open,       bookings_open,
        history_trim_open, kept_memory_open,  name_service_open, usage_open,       health_check_open,
    };
    int r = wall_clock_watch_start(engine->loop, &engine->wall_clock, on_clock_jump, engine);

    for (size_t i = 0; r == 0 && i < COUNT_OF(parts); i++)
        r = parts[i](engine);
    if (r < 0)
        return r;
    discovery_request(engine);
    name_service_take_configuration(engine);
    return 0;
}

void engine_start(struct engine *engine)
{
    engine->reporter->counters.since = engine->loop->now;
    resets_start(engine);
    pid_reuse_check(engine);
    if (access(engine->host.options.memory_directory, F_OK) == 0)
        kept_memory_review(engine);
}

void engine_close(struct engine *engine)
{
    tasks_abandon(engine);
    usage_close(engine);
    notify_command_close(engine);
    name_service_close(engine);
    kept_memory_close(engine);
    history_trim_close(engine);
    bookings_close(engine);
    drains_close(engine);
    health_check_close(engine);
    status_scan_close(engine);
    repartition_close(engine);
    resets_close(engine);
    device_watch_close(engine);
    discovery_close(engine);
    wall_clock_watch_stop(&engine->wall_clock);
    timer_stop(&engine->renumber);
    gate_close(&engine->host.gate);
}

bool engine_is_preparing(const struct engine *engine)
{
    FOR_EACH_DEVICE(slot, &engine->policy->listed)
        if (device_state(&engine->policy->devices[slot]) == STATE_CLEANING || engine->policy->devices[slot].isolating)
            return true;
    return discovery_is_busy(engine) || drains_are_being_written(engine) || !health_check_is_over(engine, 0);
}
