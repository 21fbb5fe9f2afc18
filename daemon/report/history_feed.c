#include "daemon/report/history_feed.h"

#include "common/base/deadline.h"
#include "common/base/scope.h"
#include "daemon/host/process/spawn.h"
#include "daemon/loop/log.h"
#include "daemon/store/history_disk.h"
#include "daemon/store/history_stream.h"

#include <errno.h>
#include <event2/buffer.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

enum {
    QUEUE_BYTES_MAX = 2 << 20,
    RESTART_MS = 1000,
    CLOSE_MS = 3000,
};

static void complain(const struct history_feed *feed, int r)
{
    log_message(LOG_ERR, "cannot write the history in %s: %s", feed->directory, strerror(-r));
}

static void start_writer(void *context);

static void send_queued(struct history_feed *feed)
{
    struct evbuffer_iovec piece;

    /* Only for lines that wait, so that a writer that keeps dying costs an idle daemon nothing. */
    if (fd_watch_fd(&feed->writer) < 0 && evbuffer_get_length(feed->queue) > 0 && !timer_is_set(&feed->restart))
        timer_set_in(feed->loop, &feed->restart, RESTART_MS, start_writer, feed);
    while (fd_watch_fd(&feed->writer) >= 0 && evbuffer_get_length(feed->queue) > 0) {
        evbuffer_peek(feed->queue, -1, NULL, &piece, 1);

        ssize_t sent = send(fd_watch_fd(&feed->writer), piece.iov_base, piece.iov_len, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent < 0 && errno == EAGAIN)
            event_add(&feed->writable.event, NULL);
        if (sent <= 0)
            return;
        feed->mid_line = ((const char *)piece.iov_base)[sent - 1] != '\n';
        evbuffer_drain(feed->queue, (size_t)sent);
    }
}

static void on_writable(void *feed)
{
    send_queued(feed);
}

static void lose_writer(struct history_feed *feed)
{
    log_message(LOG_WARNING, "the process that writes the history has ended; the next record starts another");
    loop_source_stop(&feed->writable);
    fd_watch_stop(&feed->writer);
    if (feed->mid_line)
        free(evbuffer_readln(feed->queue, NULL, EVBUFFER_EOL_LF));
    feed->mid_line = false;
    send_queued(feed);
}

static void on_report(void *context)
{
    struct history_feed *feed = context;
    struct history_report report;
    ssize_t size = recv(fd_watch_fd(&feed->writer), &report, sizeof(report), MSG_DONTWAIT);

    if (size < 0 && errno == EAGAIN)
        return;
    if (size != sizeof(report)) {
        lose_writer(feed);
        return;
    }
    feed->written_ticket = MAX(feed->written_ticket, report.ticket);
    feed->rotated |= report.rotated != 0;
    if (report.status < 0)
        complain(feed, report.status);
}

static void start_writer(void *context)
{
    struct history_feed *feed = context;
    const char *const arguments[] = {HISTORY_WRITER_NAME, feed->directory, NULL};
    int ends[2] = {-1, -1};
    bool started =
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 && spawn_self(-1, arguments, &ends[1], 1) > 0;
    AUTO_CLOSE int ours = ends[0];

    scope_close(&ends[1]);
    if (started) {
        loop_source_assign(feed->loop, &feed->writable, ours, EV_WRITE, on_writable, feed);
        fd_watch_start(feed->loop, &feed->writer, fd_take(&ours), on_report, feed);
    }
    send_queued(feed);
}

int history_feed_open(struct history_feed *feed, struct loop *loop, const char *directory, struct error *error)
{
    struct history_disk disk;
    int r = history_disk_open(&disk, directory); /* so that a directory that is of no use shows now */

    history_disk_close(&disk);
    if (r == 0 && !(feed->queue = evbuffer_new()))
        r = -ENOMEM;
    if (r < 0)
        return error_set(error, r, "cannot keep the history in %s: %m; check that directory and its files", directory);
    feed->loop = loop;
    feed->directory = directory;
    feed->rotated = disk.last_number > 0;
    start_writer(feed);
    return 0;
}

void history_feed_append(struct history_feed *feed, const struct history_entry *entry, const char *boot_id,
                         uint64_t max_bytes)
{
    if (!feed->loop)
        return;

    AUTO_FREE char *line = history_line(entry, boot_id);
    if (evbuffer_get_length(feed->queue) > QUEUE_BYTES_MAX)
        complain(feed, -ENOBUFS);
    else if (!line || evbuffer_add_printf(feed->queue, "%" PRIu64 " %s", max_bytes, line) < 0)
        complain(feed, -ENOMEM);
    else
        feed->has_new_lines = true;
    send_queued(feed);
}

uint64_t history_feed_sync(struct history_feed *feed)
{
    if (feed->has_new_lines)
        evbuffer_add_printf(feed->queue, "%" PRIu64 " \n", ++feed->last_ticket);
    feed->has_new_lines = false;
    send_queued(feed);
    return feed->last_ticket;
}

/* The writer closes its end once it has written the last line. */
static void await_writer(struct history_feed *feed, int socket)
{
    uint64_t deadline = deadline_after(CLOSE_MS);
    char reports[256];

    do {
        send_queued(feed);

        bool all_sent = evbuffer_get_length(feed->queue) == 0;
        if (all_sent)
            shutdown(socket, SHUT_WR);
        poll(&(struct pollfd){.fd = socket, .events = all_sent ? POLLIN : POLLIN | POLLOUT}, 1,
             deadline_left(deadline));
    } while (recv(socket, reports, sizeof(reports), MSG_DONTWAIT) != 0 && deadline_left(deadline) > 0);
}

void history_feed_close(struct history_feed *feed)
{
    if (!feed->loop)
        return;
    if (fd_watch_fd(&feed->writer) >= 0)
        await_writer(feed, fd_watch_fd(&feed->writer));
    timer_stop(&feed->restart);
    loop_source_stop(&feed->writable);
    fd_watch_stop(&feed->writer);
    evbuffer_free(feed->queue);
}
