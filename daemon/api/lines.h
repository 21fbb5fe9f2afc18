/* A reply that is lines of text, for people. Start it, add lines, and end it with one of the last three functions. */
#pragma once

#include "daemon/api/client.h"

struct lines {
    struct arena arena;
    Wire__Reply reply;
};

void lines_start(struct lines *lines);
void lines_add(struct lines *lines, const char *format, ...) __attribute__((format(printf, 2, 3)));

void lines_reply(struct lines *lines, struct client *client);

/* Holds the reply, for `try_reply` to send. */
void lines_defer(struct lines *lines, struct client *client, void (*try_reply)(struct client *client));
void lines_discard(struct lines *lines);
