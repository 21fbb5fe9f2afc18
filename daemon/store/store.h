/* The state file: numbered records of one size, each checksummed and rewritten in place. A record lies within one
 * page, so a kill leaves the old one or the new. */
#pragma once

#include "common/base/error.h"
#include "proto/arena.h"

#include <stdbool.h>
#include <stdint.h>

enum {
    STORE_RECORD_SIZE = 2048,
    STORE_PAYLOAD_MAX = STORE_RECORD_SIZE - 8
};

struct store {
    int fd;
    unsigned count; /* record 0 is the header */
    unsigned *spare;
    size_t spare_count, spare_capacity;
    bool damaged;
    bool was_missing, was_another_boots;
    char boot_id[40];
};

/* Takes the file's lock. What another boot left, or has no sound header, is dropped. */
int store_open(struct store *store, const char *directory, struct error *error);
void store_close(struct store *store);

/* Returns the payload's size; 0 for a record that is empty or, as `damaged` then says, unreadable. */
size_t store_read(struct store *store, unsigned record, uint8_t payload[STORE_PAYLOAD_MAX]);

/* A record that is 0 is given a number. */
int store_write(struct store *store, unsigned *record, const uint8_t *payload, size_t size);

/* Its number may be used again. The caller has overwritten it. */
void store_recycle(struct store *store, unsigned record);

uint32_t store_checksum(const uint8_t *payload, uint32_t size);

/* A file that is replaced whole: a checksum, and one message. The first gives its size, or 0 if `room` is too little.
 * The second gives NULL for a damaged file. */
size_t store_pack_file(const ProtobufCMessage *message, uint8_t *file, size_t room);
void *store_unpack_file(struct arena *arena, const ProtobufCMessageDescriptor *descriptor, const uint8_t *file,
                        size_t size);
