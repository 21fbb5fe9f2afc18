#include "client/cli/status/top.h"

#include "client/cli/status/screen.h"
#include "client/cli/status/top_view.h"
#include "client/ipc/feed.h"
#include "client/output/output.h"
#include "client/output/status_json.h"
#include "common/base/clock.h"

#include <getopt.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

enum {
    OPTION_INTERVAL = OPTION_FIRST_FREE,
    OPTION_SPAN,
    DEFAULT_INTERVAL_MS = 2000,
    SHORTEST_INTERVAL_MS = 100,
    DEFAULT_SPAN_MS = 30 * 60 * 1000,
    SHORTEST_SPAN_MS = 10 * 1000,
    FOOTER_LINES = 2
};

struct top {
    struct feed feed;
    struct timeline timeline;
    uint64_t interval_ms, span_ms;
    size_t scrolled; /* lines above the window */
};

static uint64_t clamp(uint64_t value, uint64_t least, uint64_t most)
{
    if (value < least)
        return least;
    return value > most ? most : value;
}

static size_t window_rows(void)
{
    size_t rows = screen_rows();

    return rows > TOP_HEADING_LINES + FOOTER_LINES ? rows - TOP_HEADING_LINES - FOOTER_LINES : 1;
}

static const char *last_line(const struct top *top, size_t hidden, size_t columns)
{
    const char *more = hidden > 0 ? format("  Up/Down scroll (%zu more below)", hidden - top->scrolled) : "";

    if (top->feed.away)
        return paint(COLOUR_RED, clip("gpuvaletd has gone away; waiting for it to come back", columns));
    return paint(COLOUR_DIM, clip(format("q quit  +/- zoom%s", more), columns));
}

static void draw(struct top *top)
{
    size_t columns = output_columns();
    struct lines view = top_view(top->feed.status, &top->timeline, top->span_ms, columns);
    size_t window = window_rows();
    size_t body = view.count - TOP_HEADING_LINES;
    size_t hidden = body > window ? body - window : 0;
    struct lines frame = {0};

    top->scrolled = clamp(top->scrolled, 0, hidden);
    for (size_t row = 0; row < TOP_HEADING_LINES + window; row++) {
        size_t index = row < TOP_HEADING_LINES ? row : row + top->scrolled;

        lines_add(&frame, index < view.count ? view.text[index] : "");
    }
    lines_add(&frame, paint(COLOUR_DIM, clip(TIMELINE_LEGEND, columns)));
    lines_add(&frame, last_line(top, hidden, columns));
    screen_draw(frame.text, frame.count);
    free(frame.text);
    free(view.text);
    scratch_free();
}

/* Returns whether to go on. */
static bool handle_event(struct top *top, enum screen_event event)
{
    size_t step = event == SCREEN_UP || event == SCREEN_DOWN ? 1 : window_rows();

    if (event == SCREEN_UP || event == SCREEN_PAGE_UP)
        top->scrolled -= clamp(step, 0, top->scrolled);
    else if (event == SCREEN_DOWN || event == SCREEN_PAGE_DOWN)
        top->scrolled += step;
    else if (event == SCREEN_ZOOM_IN || event == SCREEN_ZOOM_OUT)
        top->span_ms =
            clamp(event == SCREEN_ZOOM_IN ? top->span_ms / 2 : top->span_ms * 2, SHORTEST_SPAN_MS, TIMELINE_LONGEST_MS);
    return event != SCREEN_QUIT;
}

static void show_live(struct top *top, struct screen *screen)
{
    uint64_t refresh_at = deadline_after(top->interval_ms);

    while (!ferror(stdout)) {
        struct pollfd watched[] = {{.fd = screen->signals, .events = POLLIN},
                                   {.fd = screen->keys, .events = POLLIN},
                                   {.fd = feed_fd(&top->feed), .events = POLLIN}};

        draw(top);
        (void)poll(watched, 3, deadline_left(refresh_at));
        if (watched[0].revents && !handle_event(top, screen_read_signal(screen)))
            return;
        /* After Ctrl-Z the shell may have read the pending keys, and a read would then block. */
        if (!watched[0].revents && watched[1].revents && !handle_event(top, screen_read_key(screen)))
            return;
        if (feed_advance(&top->feed))
            timeline_record(&top->timeline, top->feed.status, realtime_ms());
        if (deadline_left(refresh_at) == 0) {
            feed_refresh(&top->feed);
            refresh_at = deadline_after(top->interval_ms);
        }
    }
}

static void print_once(const struct top *top)
{
    struct lines view = top_view(top->feed.status, &top->timeline, top->span_ms, output_columns());

    for (size_t i = 0; i < view.count; i++)
        printf("%s\n", view.text[i]);
    printf("\n%s\n", TIMELINE_LEGEND);
    free(view.text);
}

static int show(struct top *top)
{
    struct screen screen;

    timeline_record(&top->timeline, top->feed.status, realtime_ms());
    if (!screen_available()) {
        print_once(top);
        return 0;
    }

    int r = screen_open(&screen);
    if (r < 0)
        return client_fail(r, "cannot take over the terminal: %m");
    show_live(top, &screen);
    screen_close(&screen);
    return 0;
}

static int run(int argc, char **argv)
{
    struct top top = {.interval_ms = DEFAULT_INTERVAL_MS, .span_ms = DEFAULT_SPAN_MS};
    bool json = false;

    for (int key; (key = command_next_option(&top_command, argc, argv)) != -1;) {
        json |= key == OPTION_JSON;
        if (key == OPTION_INTERVAL)
            top.interval_ms = clamp(option_length("--interval", optarg), SHORTEST_INTERVAL_MS, DEADLINE_NEVER);
        if (key == OPTION_SPAN)
            top.span_ms = clamp(option_length("--span", optarg), SHORTEST_SPAN_MS, TIMELINE_LONGEST_MS);
    }

    int r = feed_open(&top.feed, !json && screen_available(), false);
    if (r == 0 && json)
        report_print(report_status(top.feed.status), false);
    else if (r == 0)
        r = show(&top);
    feed_close(&top.feed);
    timeline_free(&top.timeline);
    return r < 0 ? report_failure(r) : EX_OK;
}

static const struct command_option options[] = {
    {"interval", OPTION_INTERVAL, "DUR", "how often to read load and memory (default: 2s)"},
    {"span", OPTION_SPAN, "DUR", "how far back the timeline goes, from 10s to 7d (default: 30min)"},
    {"json", OPTION_JSON, NULL, "print once what `gpuvalet status --json` prints"},
    {0},
};

const struct command top_command = {
    .name = "top",
    .summary = "watch load, processes and leases live",
    .description = "Show each GPU's load, memory, sensors and processes, and a timeline of its leases, live. q quits, "
                   "+ and - zoom the "
                   "timeline, and the arrow and page keys scroll. Without a terminal it prints once.",
    .options = options,
    .run = run,
};
