/* The leases that are in memory while the history is read: those still open, and those of the last few megabytes of
 * records. A lease goes to the visitor as it leaves the window. */
#pragma once

#include "client/cli/history/past.h"
#include "proto/history_record.h"

#include <sys/queue.h>

/* A lease's GPU that has not been cleaned since. */
struct use {
    struct tracked *entry; /* NULL once it has left the list */
    struct past_gpu *gpu;
    LIST_ENTRY(use) link;
};

struct past_device {
    struct json_span pci;
    int partition;
    LIST_HEAD(, use) uses;
};

struct tracked {
    struct past_lease lease;
    struct json_span boot;
    uint64_t granted_uptime_ms;               /* or 0 */
    uint64_t boot_end_at, boot_end_uptime_ms; /* of the last record of its boot; 0 while that is being read */
    uint64_t first_round, last_round;         /* in which its records came */
    size_t use_count;
    struct use *uses;
    struct arena arena; /* holds this struct and all that it points to */
};

struct window {
    struct past *past;
    const struct past_visitor *visitor;
    char this_boot[40];
    bool done; /* the last record has come */

    /* From the previous record. */
    char *boot;
    uint64_t at, uptime_ms;

    uint64_t round;
    size_t count, room;
    struct tracked **entries;
    void *latest; /* a tree of the latest entry for each boot and id */
    void *devices;
};

struct tracked *window_find(const struct window *window, struct json_span boot, uint64_t id); /* or NULL */
struct tracked *window_add(struct window *window, struct json_span boot, uint64_t id);
struct past_device *window_device(struct window *window, const struct record_gpu *gpu); /* adds it if it is new */

/* A record of another boot ends the previous one. */
void window_note_time(struct window *window, const struct record *record);
void window_end_boot(struct window *window);

/* Ends a round: the leases that are complete leave or, once the window is done, all of them. */
void window_move(struct window *window);
void window_free(struct window *window);

void tracked_add_pod(struct tracked *entry, const char *name);
void use_end(struct use *use);

struct json_span span_copy(struct arena *arena, struct json_span span);
const char *span_text(struct arena *arena, struct json_span string); /* unescaped; NULL if it is absent */
uint64_t ms_between(uint64_t then, uint64_t now);                    /* 0 if the clock went back */
