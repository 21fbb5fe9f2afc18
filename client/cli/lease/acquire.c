#include "client/cli/lease/acquire.h"

#include "client/cli/lease/preload.h"
#include "client/ipc/words.h"
#include "client/output/describe.h"

#include <errno.h>
#include <getopt.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* A GPU whose last job has just ended is ready sooner than this, and that is no wait worth a message. */
    QUIET_WAIT_MS = 300
};

static enum gpuvalet_power power_level_named(const char *name)
{
    static const char driver_prefix[] = "profile_";

    if (!name)
        return GPUVALET_POWER_STANDARD;
    for (enum gpuvalet_power level = GPUVALET_POWER_STANDARD; level <= GPUVALET_POWER_PEAK; level++) {
        Wire__PowerLevel wire = WIRE__POWER_LEVEL__POWER_NONE;

        (void)power_level_to_wire(level, &wire);
        const char *word = power_level_word(wire);
        if (strcasecmp(name, word) == 0 || strcasecmp(name, format("%s%s", driver_prefix, word)) == 0)
            return level;
    }
    usage_error("--stable-power takes standard, min_sclk, min_mclk or peak, not '%s'", name);
}

static int apply_option(struct gpuvalet_request *request, int key)
{
    switch (key) {
    case 'n':
        gpuvalet_request_set_count(request, (uint32_t)option_number("-n", optarg, 1, UINT32_MAX));
        return 0;
    case 'g':
        return gpu_names_add(&request->acquire.gpus, &request->acquire.n_gpus, optarg);
    case OPTION_MIN_VRAM:
        gpuvalet_request_set_min_vram(request, option_size("--min-vram", optarg));
        return 0;
    case OPTION_WAIT:
        gpuvalet_request_set_wait(request, option_duration("--wait", optarg));
        return 0;
    case OPTION_FOR:
        gpuvalet_request_set_duration(request, option_length("--for", optarg));
        return 0;
    case OPTION_STABLE_POWER:
        return gpuvalet_request_set_power(request, power_level_named(optarg));
    case OPTION_SHARED:
        gpuvalet_request_set_shared(request, true);
        return 0;
    case OPTION_SHARED_MEMORY:
        request->acquire.has_shared_memory = request->acquire.shared_memory = true;
        return 0;
    case OPTION_NOTE:
        return gpuvalet_request_set_note(request, optarg);
    default:
        return 0;
    }
}

Wire__Acquire *acquire_read_options(const struct command *command, int argc, char **argv, struct local_options *local)
{
    static struct gpuvalet_request request = {WIRE__ACQUIRE__INIT};

    for (int key; (key = command_next_option(command, argc, argv)) != -1;) {
        int r = apply_option(&request, key);

        if (r < 0)
            exit(report_failure(r));
        local->json |= key == OPTION_JSON;
        if (key == OPTION_ALIGN) {
            local->align = true;
            local->align_threshold = optarg ? option_size("--align-2m", optarg) : ALIGN_THRESHOLD_DEFAULT;
        }
    }
    if (request.acquire.has_count && request.acquire.n_gpus > 0)
        usage_error("-n asks for any GPUs and -g for certain ones; give only one of them");
    return &request.acquire;
}

void say_notices(struct gpuvalet_lease *lease)
{
    for (char *notice; (notice = gpuvalet_lease_take_notice(lease)); free(notice))
        say("%s", notice);
}

static const char *describe_wish(const Wire__Acquire *acquire)
{
    const char *names = "";

    if (acquire->n_gpus == 0)
        return acquire->count > 1 ? format("%u GPUs", acquire->count) : "a GPU";
    for (size_t i = 0; i < acquire->n_gpus; i++)
        names = format("%s%s%s", names, i > 0 ? "," : "", acquire->gpus[i]);
    return format("GPU %s", names);
}

static void show_progress(struct gpuvalet_lease *lease, const char *wish)
{
    struct pollfd watched = {.fd = gpuvalet_lease_fd(lease), .events = POLLIN};
    uint32_t said_place = 0;
    bool said_away = false;
    bool said_anything = false;

    while (gpuvalet_lease_dispatch(lease) == GPUVALET_WAITING) {
        uint32_t place = gpuvalet_lease_place(lease);
        bool away = lease->link != LINK_IDLE;

        say_notices(lease);
        if (place > 0 && place != said_place)
            say("waiting for %s: place %u in line%s", wish, place, said_anything ? "" : " (see `gpuvalet status`)");
        if (away && !said_away)
            say("gpuvaletd has gone away; waiting for it to come back");
        said_anything |= place > 0;
        said_place = place;
        said_away = away;
        (void)poll(&watched, 1, -1);
    }
    if (said_anything && lease->state == GPUVALET_ACTIVE)
        say("got %s", describe_gpus(lease->grant));
}

int acquire_lease(Wire__Acquire *acquire, struct gpuvalet_lease **lease)
{
    int r = lease_start(acquire, lease);

    if (r < 0)
        return r;
    if (gpuvalet_lease_wait(*lease, QUIET_WAIT_MS) == -ETIMEDOUT)
        show_progress(*lease, describe_wish(acquire));
    r = gpuvalet_lease_wait(*lease, -1);
    say_notices(*lease);
    if (r < 0) {
        lease_abandon(*lease);
        *lease = NULL;
    }
    return r;
}
