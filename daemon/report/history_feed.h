/* The daemon's side of the history. It queues records for the history writer, a child process, so it never waits for
 * the disk. A writer that dies is started again, and loses at most what it had been sent. */
#pragma once

#include "common/base/error.h"
#include "daemon/loop/loop.h"
#include "daemon/store/history_line.h"

struct history_feed {
    struct loop *loop; /* NULL where there is no history */
    const char *directory;

    struct evbuffer *queue;
    bool mid_line; /* the writer has been sent a part of the queue's first line */
    struct fd_watch writer;
    struct loop_source writable;
    struct timer restart;

    uint64_t last_ticket, written_ticket;
    bool has_new_lines; /* since the last ticket */
    bool rotated;       /* a file has become full; whoever trims the history clears this */
};

/* `feed` starts zeroed. After a failure it takes records, and drops them. */
int history_feed_open(struct history_feed *feed, struct loop *loop, const char *directory, struct error *error);

/* Gives the writer a few seconds for what is left. */
void history_feed_close(struct history_feed *feed);

void history_feed_append(struct history_feed *feed, const struct history_entry *entry, const char *boot_id,
                         uint64_t max_bytes);

/* All that has been appended is written once `written_ticket` has reached the result. */
uint64_t history_feed_sync(struct history_feed *feed);
