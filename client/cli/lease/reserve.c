#include "client/cli/lease/reserve.h"

#include "client/cli/lease/acquire.h"
#include "client/cli/options/target.h"
#include "client/ipc/feed.h"
#include "client/output/describe.h"
#include "client/output/status_json.h"
#include "common/base/calendar.h"
#include "common/base/clock.h"
#include "common/base/quantity.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    OPTION_BY = OPTION_AFTER_TARGET,
    OPTION_FORCE,
    OPTION_ALL
};

static void print_line(const char *text)
{
    print_wrapped(stdout, text, 0, 0, output_columns());
}

static const char *name_lease(const Wire__Lease *lease)
{
    if (lease->n_gpus == 0)
        return format("lease %" PRIu64, lease->id);
    return format("%s (lease %" PRIu64 ")", describe_gpus(lease), lease->id);
}

static const Wire__Lease *find_lease(const Wire__Status *status, uint64_t id)
{
    for (size_t gpu = 0; gpu < status->n_gpus; gpu++)
        for (size_t i = 0; i < status->gpus[gpu]->n_leases; i++)
            if (status->gpus[gpu]->leases[i]->id == id)
                return status->gpus[gpu]->leases[i];
    return NULL;
}

/* The JSON has every field of `gpuvalet status --json`, which is more than the library tells. */
static int print_reservation_json(uint64_t id)
{
    struct reply reply = REPLY_INIT;
    int r = status_ask(false, &reply);
    const Wire__Lease *lease = r == 0 ? find_lease(reply.message->status, id) : NULL;

    if (lease) {
        json_object *report = report_new();

        report_lease(report_list(report, "leases"), NULL, lease);
        report_print(report, false);
    } else {
        r = client_fail(r < 0 ? r : -ECANCELED, "lease %" PRIu64 " was granted, but cannot be shown: %s", id,
                        r < 0 ? client_error() : "it has ended already; see `gpuvalet history`");
    }
    reply_free(&reply);
    return r;
}

static void print_leases_json(const Wire__Reply *reply)
{
    json_object *report = report_new();

    report_leases(report, "leases", reply->leases, reply->n_leases);
    report_print(report, false);
}

static void print_reservation(struct gpuvalet_lease *lease)
{
    print_line(format("Reserved %s (lease %" PRIu64 ") %s.", describe_granted_gpus(lease), gpuvalet_lease_id(lease),
                      describe_until(gpuvalet_lease_expires_at(lease))));
    if (gpuvalet_lease_visible_devices(lease))
        print_line("Programs see other GPUs too. To hide those: eval \"$(gpuvalet env)\"");
}

/* `reserve 4h` can mean one thing only. Any other operand is refused, with the option that it may have stood for. */
static uint64_t read_length(const char *words, const struct lease_options *options)
{
    struct error error;
    uint64_t value;

    if (!words[strspn(words, "0123456789")])
        usage_error(
            "reserve does not know what '%s' counts: type -g %s for that GPU, -n %s for so many, or %sh for so long",
            words, words, words, words);
    if (duration_parse(words, &value) == 0 && options->duration_ms)
        usage_error("reserve takes one duration, and '%s' is a second; write it in one word, such as --for 1h30m",
                    words);
    if (duration_parse(words, &value) == 0)
        return option_length("reserve", words);
    if (time_parse_start(words, realtime_ms(), &value, &error) != -EINVAL)
        usage_error("'%s' could be the start or the end: type --at %s or --until %s", words, words, words);
    usage_error("reserve takes a duration such as 4h, not '%s'; name GPUs with -g, and quote a --note of several words",
                words);
}

struct period {
    uint64_t starts_at, ends_at; /* 0 without --at, and without --until */
    uint64_t duration_ms;        /* 0 for the host's default */
};

static struct period read_period(const struct lease_options *options, int argc, char **argv)
{
    struct period period = {.duration_ms =
                                optind < argc ? read_length(operand_words(argc, argv), options) : options->duration_ms};
    uint64_t now = realtime_ms();
    const char *at = options->at;
    const char *last_word = at ? strrchr(at, ' ') : NULL;
    struct error error;

    /* `--at tomorrow 9:00 4h` */
    if (last_word && !period.duration_ms && time_parse_start(at, now, &period.starts_at, &error) == -EINVAL &&
        duration_parse(last_word, &period.duration_ms) == 0 && period.duration_ms)
        at = format("%.*s", (int)(last_word - at), at);
    if (options->until && period.duration_ms)
        usage_error("--until gives the end and --for the length; give only one of them");
    if (at && time_parse_start(at, now, &period.starts_at, &error) < 0)
        usage_error("--at: %s", error.text);
    if (options->until &&
        time_parse_end(options->until, now, options->at ? period.starts_at : now, &period.ends_at, &error) < 0)
        usage_error("--until: %s", error.text);
    /* What is wanted now takes its turn in line. */
    if (period.starts_at == now)
        period.starts_at = 0;
    if (period.starts_at && options->has_wait)
        usage_error("a booking does not wait in line, so --at takes no --wait");
    return period;
}

static int book(const struct lease_options *options, struct period period)
{
    Wire__Book body = WIRE__BOOK__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;
    struct reply reply = REPLY_INIT;

    body.starts_at = period.starts_at;
    body.duration_ms = period.ends_at ? period.ends_at - period.starts_at : period.duration_ms;
    body.has_duration_ms = body.duration_ms != 0;
    body.has_count = options->count != 0;
    body.count = options->count;
    body.gpus = options->gpus;
    body.n_gpus = options->gpu_count;
    body.has_min_vram_bytes = body.has_power = true;
    body.min_vram_bytes = options->min_vram_bytes;
    body.target = options->target;
    body.power = (Wire__PowerLevel)options->power;
    body.note = (char *)options->note;
    request.body_case = WIRE__REQUEST__BODY_BOOK;
    request.book = &body;

    int r = connection_ask(NULL, &request, DEADLINE_NEVER, &reply);
    if (r == 0 && options->json)
        print_leases_json(reply.message);
    for (size_t i = 0; r == 0 && !options->json && i < reply.message->n_leases; i++)
        print_line(
            format("Booked %s %s.", name_lease(reply.message->leases[i]), describe_period(reply.message->leases[i])));
    (void)fflush(stdout);
    for (size_t i = 0; r == 0 && i < reply.message->n_lines; i++)
        say("%s", reply.message->lines[i]);
    reply_free(&reply);

    int status = r < 0 ? report_failure(r) : EX_OK;
    if (status == EX_TEMPFAIL && getenv("TZ"))
        say("times in that message are in the host's time zone, which your TZ may not be");
    return status;
}

static int reserve(int argc, char **argv)
{
    const struct lease_options *options = lease_options_read(&reserve_command, argc, argv);
    struct period period = read_period(options, argc, argv);
    struct gpuvalet_lease *lease;

    if (period.starts_at)
        return book(options, period);
    if (period.duration_ms)
        gpuvalet_request_set_duration(options->request, period.duration_ms);
    if (period.ends_at)
        gpuvalet_request_set_until(options->request, period.ends_at);

    int r = acquire_lease(GPUVALET_RESERVATION, options, &lease);

    if (r < 0)
        return report_failure(r);
    uint64_t id = gpuvalet_lease_id(lease);
    if (!options->json)
        print_reservation(lease);
    gpuvalet_lease_detach(lease);
    if (options->json)
        r = print_reservation_json(id);
    return r < 0 ? report_failure(r) : EX_OK;
}

static void print_changed(const Wire__Reply *reply, bool released, bool json)
{
    if (json) {
        print_leases_json(reply);
        return;
    }
    for (size_t i = 0; i < reply->n_leases; i++) {
        const Wire__Lease *lease = reply->leases[i];

        if (lease->has_starts_at && lease->starts_at > realtime_ms())
            print_line(format("Cancelled the booking of %s from %s.", name_lease(lease), clock_time(lease->starts_at)));
        else
            print_line(released ? format("Released %s.", name_lease(lease))
                                : format("Extended %s %s.", name_lease(lease), describe_expiry(lease)));
    }
    for (size_t i = 0; i < reply->n_lines; i++)
        print_line(reply->lines[i]);
}

static int change_leases(Wire__Request *request, bool json)
{
    struct reply reply = REPLY_INIT;

    int r = connection_ask(NULL, request, DEADLINE_NEVER, &reply);
    if (r == 0)
        print_changed(reply.message, request->body_case == WIRE__REQUEST__BODY_RELEASE, json);
    reply_free(&reply);
    return r < 0 ? report_failure(r) : EX_OK;
}

static int extend(int argc, char **argv)
{
    Wire__Extend body = WIRE__EXTEND__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;
    const char *length = NULL;
    bool json = false;

    for (int key; (key = target_next_option(&extend_command, argc, argv)) != -1;) {
        json |= key == OPTION_JSON;
        if (key == OPTION_BY)
            length = optarg;
    }
    uint64_t by;
    if (length ? optind < argc : argc - optind != 1 && duration_parse(operand_words(argc, argv), &by) < 0)
        usage_error("extend takes one duration, as in `gpuvalet extend 2h` or `gpuvalet extend -g 1 2h`");
    body.by_ms = option_length("extend", length ? length : operand_words(argc, argv));
    TARGET_FILL(body, target_finish(0, NULL));
    request.body_case = WIRE__REQUEST__BODY_EXTEND;
    request.extend = &body;
    return change_leases(&request, json);
}

static int release(int argc, char **argv)
{
    Wire__Release body = WIRE__RELEASE__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;
    bool json = false;

    for (int key; (key = target_next_option(&release_command, argc, argv)) != -1;) {
        json |= key == OPTION_JSON;
        if (key == OPTION_FORCE)
            body.has_force = body.force = true;
        if (key == OPTION_ALL)
            body.has_all = body.all = true;
    }
    if (argc - optind == 1 && strcasecmp(argv[optind], "all") == 0) {
        body.has_all = body.all = true;
        optind++;
    }
    TARGET_FILL(body, target_finish(argc - optind, argv + optind));
    if (body.all && (body.n_gpus || body.has_lease))
        usage_error("--all releases everything; leave it out to choose by GPU or --lease");
    request.body_case = WIRE__REQUEST__BODY_RELEASE;
    request.release = &body;
    int status = change_leases(&request, json);
    if ((status == EX_USAGE || status == EX_UNAVAILABLE) && argc - optind == 1 &&
        !argv[optind][strspn(argv[optind], "0123456789")])
        say("`release %s` means GPU %s; for lease %s, type --lease %s", argv[optind], argv[optind], argv[optind],
            argv[optind]);
    return status;
}

static const struct command_option reserve_options[] = {
    ACQUIRE_OPTIONS("8h, unless the host says otherwise"),
    {"at", OPTION_AT, "TIME", "book it from then on, such as 14:00, tomorrow 9:00 or 2027-01-15 09:00"},
    {"until", OPTION_UNTIL, "TIME", "end it then, in place of --for"},
    JSON_OPTION,
    {0},
};

const struct command reserve_command = {
    .name = "reserve",
    .summary = "lease a GPU for all of your processes",
    .operands = "[DUR]",
    .description = "Wait for a GPU, then keep it for all of your processes: ssh, tmux, notebooks and editors. The "
                   "reservation outlives this command and your login, until it expires or you release it. With --at it "
                   "books the GPU for later, and returns at once.",
    .options = reserve_options,
    .run = reserve,
};

static const struct command_option extend_options[] = {
    GPUS_OPTION("only your reservations that have one of these"),
    LEASE_OPTION("this lease, which may also be a job's"),
    {"for", OPTION_BY, "DUR", "another way to give the duration"},
    JSON_OPTION,
    {0},
};

const struct command extend_command = {
    .name = "extend",
    .summary = "keep a reservation for longer",
    .operands = "DUR",
    .description = "Move the end of your reservations later by DUR, such as 90min or 2h.",
    .options = extend_options,
    .run = extend,
};

static const struct command_option release_options[] = {
    GPUS_OPTION("another way to name the GPUs"),
    LEASE_OPTION("this lease, which may also be a booking, a job's or a place in line"),
    {"all", OPTION_ALL, NULL, "all of your reservations, also bookings and those in line"},
    {"force", OPTION_FORCE, NULL, "end the processes that are still on the GPUs"},
    JSON_OPTION,
    {0},
};

const struct command release_command = {
    .name = "release",
    .summary = "give a reservation back",
    .operands = "[GPU...]",
    .description = "End your reservations, or those that have one of the GPUs named. While processes are still on "
                   "the GPUs it lists them and ends nothing, unless forced.",
    .options = release_options,
    .run = release,
};
