#include "client/cli/history/reader.h"

#include "client/cli/history/records.h"
#include "client/cli/history/running.h"
#include "client/output/output.h"
#include "common/base/clock.h"
#include "common/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    ROUND_BYTES = 2 << 20, /* of records, after which the window moves on */
    READ_BYTES = 64 << 10
};

static int read_records(struct window *window, FILE *file)
{
    struct record record = {0};
    char *line = NULL;
    size_t size = 0;
    size_t round_bytes = 0;
    int r = 0;

    for (ssize_t length; !window->done && !ferror(stdout) && (length = getline(&line, &size, file)) > 0;) {
        if (!record_parse((struct json_span){line, (size_t)length}, &record)) {
            window->past->skipped_lines++;
            continue;
        }
        r = records_take(window, &record);
        round_bytes += (size_t)length;
        if (round_bytes >= ROUND_BYTES && !window->done) {
            window_move(window);
            round_bytes = 0;
        }
    }
    free(line);
    if (window->done || ferror(stdout))
        return r;
    return client_fail(-EBUSY, "the history broke off, as when gpuvaletd restarts, and what is shown is not all of it; "
                               "try again");
}

int past_read(struct past *past, int fd, const struct past_visitor *visitor)
{
    FILE *file = fdopen(fcntl(fd, F_DUPFD_CLOEXEC, 0), "r");
    char buffer[READ_BYTES];

    if (!file)
        return client_fail(-errno, "cannot read the history: %m");

    struct window window = {.past = past, .visitor = visitor};
    (void)setvbuf(file, buffer, _IOFBF, sizeof(buffer));
    (void)file_read(window.this_boot, sizeof(window.this_boot), "/proc/sys/kernel/random/boot_id");
    past->first_at = past->skipped_lines = 0;
    int r = read_records(&window, file);
    fclose(file);
    window_end_boot(&window);
    if (r == 0 && window.done) {
        running_take(&window);
        window_move(&window);
    }
    window_free(&window);
    return r;
}

int past_ask(struct past *past, Wire__HistoryQuery *query, struct reply *reply)
{
    Wire__Request request = WIRE__REQUEST__INIT;

    request.body_case = WIRE__REQUEST__BODY_HISTORY;
    request.history = query;
    int r = connection_ask(NULL, &request, deadline_after(ANSWER_TIMEOUT_MS), reply);
    if (r < 0)
        return r;
    if (reply->fds.count != 1)
        return client_fail(-EPROTO, "gpuvaletd sent no history; check that it is as new as this command");
    past->own_only = !reply->message->admin;
    past->uid = reply->message->uid;
    return 0;
}

const char *past_state_word(enum past_state state)
{
    static const char *const words[] = {[PAST_ENDED] = "ended",
                                        [PAST_RUNNING] = "running",
                                        [PAST_REBOOTED] = "rebooted",
                                        [PAST_UNRECORDED] = "unrecorded"};

    return words[state];
}
