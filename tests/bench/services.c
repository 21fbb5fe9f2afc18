/* bench-services COUNT: the least that systemd's part of so many detached jobs can cost, in the guest. It runs `true`
 * in a job's transient service, two at a time, asks for the exit status, and stops the service. It has one connection
 * to the bus, and stores and leases nothing. */
#include "daemon/tasks/jobs/unit.h"
#include "tests/bench/checked.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    SLOTS = 2,
    FIRST_ID = 1000000000, /* above any job's */
    GRACE_MS = 1000
};

static sd_bus *bus;

static void start(struct unit *unit, uint64_t id)
{
    static char program[] = "/bin/true";

    *unit = (struct unit){.bus = bus, .pause_ms = 2};
    TEXT_FORMAT(unit->name, JOB_UNIT_PREFIX "%" PRIu64 ".service", id);
    check(sd_bus_path_encode("/org/freedesktop/systemd1/unit", unit->name, &unit->path), "name a service");
    check(unit_start(unit, "user-0.slice", (char *[]){program, program, program}, GRACE_MS, &error), "start it");
}

static void finish(struct unit *unit)
{
    struct unit_state state;

    while (check(unit_read(unit, &state, &error), "read a service") == 0 && !state.exited)
        unit_pause(unit);
    check(unit_remove(unit, &error), "stop it");
    free(unit->path);
}

int main(int argc, char **argv)
{
    struct unit slots[SLOTS];
    uint64_t count = argc == 2 ? strtoull(argv[1], NULL, 10) : 0;

    if (!count || access("/opt/gpuvalet/machine", F_OK) < 0)
        errx(64, "this starts services, and runs only in the guest: use ./dev bench jobs");
    check(sd_bus_open_system(&bus), "reach systemd");
    for (uint64_t i = 0; i < count + SLOTS; i++) {
        if (i >= SLOTS)
            finish(&slots[i % SLOTS]);
        if (i < count)
            start(&slots[i % SLOTS], FIRST_ID + i);
    }
    return 0;
}
