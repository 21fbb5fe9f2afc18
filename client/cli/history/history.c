#include "client/cli/history/history.h"

#include "client/cli/history/print_csv.h"
#include "client/cli/history/print_json.h"
#include "client/cli/history/print_text.h"
#include "client/ipc/feed.h"
#include "client/ipc/gpu_names.h"
#include "client/output/output.h"
#include "common/base/calendar.h"
#include "common/base/clock.h"
#include "common/base/quantity.h"
#include "common/base/text.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

enum {
    OPTION_SINCE = OPTION_FIRST_FREE,
    OPTION_UNTIL,
    OPTION_NAMESPACE,
    OPTION_POD,
    OPTION_CSV
};

struct history_options {
    struct selection selection;
    char **gpus;
    size_t gpu_count;
    const char *kube_namespace;
    char account[128]; /* the user that the namespace's pods are booked to */
    bool json, csv;
};

/* A date or a time, or a duration that says how long ago. Only "forever" gives 0, which is no bound. */
static uint64_t option_moment(const char *option, const char *text, bool day_end)
{
    uint64_t now = realtime_ms();
    uint64_t value;
    struct error as_time = {""};

    if (duration_parse(text, &value) == 0)
        return value < now ? now - value : value != DURATION_FOREVER;
    if (time_parse_past(text, now, day_end, &value, &as_time) == -EINVAL)
        usage_error(
            "%s takes a date or a time, such as 2027-01-15, yesterday or 14:00, or how long ago, such as 12h or "
            "30d, not '%s'",
            option, text);
    if (as_time.text[0])
        usage_error("%s: %s", option, as_time.text);
    return value ? value : 1;
}

static void check_options(const struct history_options *options)
{
    const struct selection *selection = &options->selection;

    if (options->json && options->csv)
        usage_error("--json and --csv are two formats; give only one of them");
    if (options->kube_namespace && selection->user)
        usage_error("a pod belongs to a namespace and to no user; give only one of --user and --namespace");
    if (selection->until_at && selection->until_at <= selection->from_at)
        usage_error("--until (%s) must be later than --since (%s)", clock_time(selection->until_at),
                    clock_time(selection->from_at));
}

static int read_options(struct history_options *options, int argc, char **argv)
{
    int result = 0;

    for (int key; result == 0 && (key = command_next_option(&history_command, argc, argv)) != -1;) {
        if (key == 'u') {
            options->selection.user = optarg;
        } else if (key == 'g') {
            result = gpu_names_add(&options->gpus, &options->gpu_count, optarg);
        } else if (key == OPTION_SINCE) {
            options->selection.from_at = option_moment("--since", option_time_words(argc, argv), false);
        } else if (key == OPTION_UNTIL) {
            options->selection.until_at = option_moment("--until", option_time_words(argc, argv), true);
        } else if (key == OPTION_NAMESPACE) {
            options->kube_namespace = optarg;
        } else if (key == OPTION_POD) {
            options->selection.pod = optarg;
        } else if (key == OPTION_CSV) {
            options->csv = true;
        } else {
            options->json = true;
        }
    }
    check_options(options);
    if (options->kube_namespace) {
        TEXT_FORMAT(options->account, WIRE_NAMESPACE_PREFIX "%s", options->kube_namespace);
        options->selection.user = options->account;
    }
    return result;
}

static int ask_status(struct past *past, struct reply *reply)
{
    past->asked_at = realtime_ms();
    int result = status_ask(false, reply);
    if (result == 0)
        past->status = reply->message->status;
    return result;
}

static int visit(struct past *past, const struct selection *selection, uint64_t from_at, struct past_visitor visitor)
{
    Wire__HistoryQuery query = WIRE__HISTORY_QUERY__INIT;
    struct reply reply = REPLY_INIT;

    query.has_from_at = from_at != 0;
    query.from_at = from_at;
    int result = past_ask(past, &query, &reply);
    if (result == 0 && past->own_only && selection->user && selection->uid != past->uid)
        result = client_fail(-EACCES, "only root and the members of AdminGroup= see the leases of others, such as '%s'",
                             selection->user);
    if (result == 0 && past->own_only && selection->pod)
        result = client_fail(-EACCES, "only root and the members of AdminGroup= see the leases of pods");
    if (result == 0)
        result = past_read(past, reply.fds.fd[0], &visitor);
    reply_free(&reply);
    return result;
}

/* Refuses an unknown user or GPU before anything is printed. A name that the host lacks is looked for in the period
 * that was asked for, and only then in all of the history. */
static int check_names(struct past *past, struct selection *selection)
{
    int result = 0;

    if (!selection_is_known(selection) && selection->from_at)
        result = visit(past, selection, selection->from_at, selection_searcher(selection));
    if (result == 0 && !selection_is_known(selection))
        result = visit(past, selection, 0, selection_searcher(selection));
    return result < 0 || selection_is_known(selection) ? result : selection_fail_unknown(selection, past->status);
}

static void say_what_is_missing(const struct selection *selection, const struct past *past)
{
    (void)fflush(stdout); /* so that these come last on a terminal */
    if (past->skipped_lines)
        say("skipped %" PRIu64 " %s of the history: damaged, or in a newer format", past->skipped_lines,
            past->skipped_lines == 1 ? "line" : "lines");
    if (past->first_at && selection_reaches_too_far(selection, past))
        say("the history does not reach back that far: it begins at %s, and the totals count from then",
            clock_time(past->first_at));
    for (size_t i = 0; i < selection->user_count; i++)
        if (selection->users[i]->trimmed_at)
            say("the leases of %s up to %s were dropped for room, and are not counted; an admin can raise HistorySize=",
                selection->users[i]->user, clock_time(selection->users[i]->trimmed_at));
    if (selection->upkeep_trimmed)
        say("older records that follow no lease were dropped for room; an admin can raise HistorySize=");
}

static int show(struct history_options *options, struct past *past)
{
    static char buffer[64 << 10];
    struct selection *selection = &options->selection;

    if (!isatty(STDOUT_FILENO))
        (void)setvbuf(stdout, buffer, _IOFBF, sizeof(buffer));
    selection->wants_cleans = options->json;
    selection->print = options->json ? past_report_lease : options->csv ? past_csv_lease : past_print_lease;
    selection_start(selection, options->gpus, options->gpu_count, past->status);
    int result = check_names(past, selection);
    if (result == 0)
        result = visit(past, selection, selection->from_at, selection_printer(selection));
    if (result < 0)
        return result;
    selection_sort_users(selection);
    (options->json ? past_report_rest : options->csv ? past_csv_rest : past_print_rest)(selection, past);
    say_what_is_missing(selection, past);
    return 0;
}

static int run(int argc, char **argv)
{
    struct history_options options = {0};
    struct reply status = REPLY_INIT;
    struct past past = {0};
    int result = read_options(&options, argc, argv);

    if (result == 0)
        result = ask_status(&past, &status);
    if (result == 0)
        result = show(&options, &past);
    selection_free(&options.selection);
    reply_free(&status);
    gpu_names_free(options.gpus, options.gpu_count);
    return result < 0 ? report_failure(result) : EX_OK;
}

static const struct command_option option_table[] = {
    {"user", 'u', "USER", "only this user's, uid's or service's leases"},
    {"namespace", OPTION_NAMESPACE, "NAME", "only this Kubernetes namespace's leases"},
    {"pod", OPTION_POD, "POD", "only the leases of this pod: NAME or NAMESPACE/NAME"},
    {"gpus", 'g', "GPU,...", "only these GPUs"},
    {"since", OPTION_SINCE, "TIME", "from a date or time, or so long ago: 2027-01-15, yesterday, 12h, 30d"},
    {"until", OPTION_UNTIL, "TIME", "up to then; a date includes that day"},
    {"csv", OPTION_CSV, NULL, "print CSV, a row for each lease"},
    JSON_OPTION,
    {0},
};

const struct command history_command = {
    .name = "history",
    .summary = "show who had which GPU, and each user's GPU-hours",
    .description = "Lists past and running leases with each job's command and exit status and how the GPUs were "
                   "cleaned afterwards, then the GPU-hours that each user held and used. A partition counts as its "
                   "share of a GPU, and a job inside a reservation adds nothing. "
                   "Only admins see other users' leases.",
    .options = option_table,
    .run = run,
};
