#include "daemon/api/lines.h"

#include "daemon/store/protobuf.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    LINES_MAX = 2 * DEVICE_SLOTS
};

void lines_start(struct lines *lines)
{
    lines->arena = ARENA(DESCRIPTION_BYTES_MAX);
    wire__reply__init(&lines->reply);
    lines->reply.lines = arena_alloc(&lines->arena, LINES_MAX * sizeof(char *));
}

void lines_add(struct lines *lines, const char *format, ...)
{
    char text[2 * REASON_SIZE];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    char *line = arena_copy_text(&lines->arena, text);
    if (!lines->arena.exhausted && lines->reply.n_lines < LINES_MAX)
        lines->reply.lines[lines->reply.n_lines++] = line;
}

void lines_discard(struct lines *lines)
{
    arena_free(&lines->arena);
}

void lines_reply(struct lines *lines, struct client *client)
{
    client_reply(client, &lines->reply, NULL);
    lines_discard(lines);
}

void lines_defer(struct lines *lines, struct client *client, void (*try_reply)(struct client *client))
{
    connection_hold_reply(client->connection, &lines->reply);
    lines_discard(lines);
    client_defer(client, try_reply);
}
