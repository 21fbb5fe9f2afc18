/* Reads JSON in place, one value at a time, and allocates nothing. The history has millions of lines, and building a
 * tree for each takes ten times as long. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* A piece of the input. For a string, what is between the quotes, still escaped. `start` is NULL for none. */
struct json_span {
    const char *start;
    size_t length;
};

struct json_scanner {
    const char *next, *end;
    unsigned depth;
    bool just_entered;
    bool failed; /* the input is no JSON; every call then finds nothing */
};

static inline struct json_scanner json_scan(struct json_span text)
{
    return (struct json_scanner){.next = text.start, .end = text.start + text.length};
}

static inline bool json_is(struct json_span span, const char *text)
{
    return span.start && span.length == strlen(text) && memcmp(span.start, text, span.length) == 0;
}

static inline bool json_same(struct json_span first, struct json_span second)
{
    return first.length == second.length && (first.length == 0 || memcmp(first.start, second.start, first.length) == 0);
}

/* Each of these takes the next value. One of another type is passed over, and gives false or no span. */
bool json_enter_object(struct json_scanner *scanner);
bool json_enter_array(struct json_scanner *scanner);
struct json_span json_string(struct json_scanner *scanner);
bool json_number(struct json_scanner *scanner, uint64_t *number); /* a whole one, not below 0 */
bool json_flag(struct json_scanner *scanner, bool *flag);
struct json_span json_skip(struct json_scanner *scanner); /* of any type; gives all of its text */

/* After entering: true while there is one more value, which the caller must take. */
bool json_next_member(struct json_scanner *scanner, struct json_span *key);
bool json_next_item(struct json_scanner *scanner);

/* Whether all was JSON, and nothing is left. */
bool json_finished(struct json_scanner *scanner);

/* Writes a span from json_string as UTF-8 with a NUL, which takes at most its length and one. */
void json_unescape(struct json_span string, char *text);
