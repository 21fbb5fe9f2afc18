/* Reads the MessagePack metadata of a code object in place, without allocation or recursion. The input is untrusted: a
 * value that is missing, cut short or of the wrong type reads as empty. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The bytes from one value's start to the end of the metadata. Empty for a value that is not there. */
struct metadata {
    const char *bytes;
    size_t size;
};

struct metadata_list {
    struct metadata rest;
    uint32_t left;
};

/* Whether the bytes are one complete map. */
bool code_metadata_is_whole(const char *bytes, size_t size);

struct metadata metadata_field(struct metadata map, const char *key);

/* Anything but an array is an empty list. */
struct metadata_list metadata_list(struct metadata array);
bool metadata_next(struct metadata_list *list, struct metadata *element);

/* False, leaving `number` alone, unless it is an integer of 32 bits or a boolean. */
bool metadata_number(struct metadata value, uint32_t *number);

/* The string's bytes, which have no NUL at their end; empty unless it is one. */
struct metadata metadata_text(struct metadata value);
bool metadata_text_is(struct metadata value, const char *text);
