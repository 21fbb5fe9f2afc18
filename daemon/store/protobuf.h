/* For filling in protobuf-c's messages. */
#pragma once

enum {
    DESCRIPTION_BYTES_MAX = 64 << 20 /* the arena for one reply */
};

/* An optional number, enum or bytes field. */
#define WIRE_SET(message, field, value) ((message)->has_##field = true, (message)->field = (value))
