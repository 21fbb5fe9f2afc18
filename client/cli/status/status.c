#include "client/cli/status/status.h"

#include "client/cli/status/status_text.h"
#include "client/ipc/feed.h"
#include "client/output/output.h"
#include "client/output/status_json.h"

#include <poll.h>

static void await_change(struct feed *feed)
{
    bool said_away = false;

    while (!feed_advance(feed)) {
        struct pollfd watched = {.fd = feed_fd(feed), .events = POLLIN};

        if (feed->away && !said_away)
            say("gpuvaletd has gone away; waiting for it to come back");
        said_away = feed->away;
        (void)poll(&watched, 1, -1);
    }
}

/* Returns only when the output is lost. */
static void follow_status(struct feed *feed, bool json, bool all)
{
    for (;;) {
        if (json) {
            report_print(report_status(feed->status), true);
        } else {
            print_status(feed->status, all);
            putchar('\n');
        }
        if (fflush(stdout) != 0 || ferror(stdout))
            return;
        scratch_free();
        await_change(feed);
    }
}

static int run(int argc, char **argv)
{
    bool json = false;
    bool follow = false;
    bool all = false;
    struct feed feed;

    for (int key; (key = command_next_option(&status_command, argc, argv)) != -1;) {
        json |= key == OPTION_JSON;
        follow |= key == 'f';
        all |= key == 'a';
    }

    int r = feed_open(&feed, follow, !json);
    if (r == 0 && follow)
        follow_status(&feed, json, all);
    else if (r == 0 && json)
        report_print(report_status(feed.status), false);
    else if (r == 0)
        print_status(feed.status, all);
    feed_close(&feed);
    return r < 0 ? report_failure(r) : EX_OK;
}

static const struct command_option options[] = {
    {"all", 'a', NULL, "list every waiting request, however long the line"},
    {"follow", 'f', NULL, "print it again at each change; with --json, one line each"},
    JSON_OPTION,
    {0},
};

const struct command status_command = {
    .name = "status",
    .summary = "show who has which GPU, and who waits",
    .description = "Show who has which GPU and since when, which processes are on each GPU, who waits, which of your "
                   "leases have been ended, how each GPU is cleaned, and why an open of a "
                   "device was refused.",
    .options = options,
    .run = run,
};
