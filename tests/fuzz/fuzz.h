/* What the fuzz targets share. driver.c calls a target's fuzz_start once, and its fuzz_one for each input. */
#pragma once

#include "tests/support/mock.h"

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct input {
    const uint8_t *bytes;
    size_t size;
};

/* Some inputs are a row of these: the tag, two bytes of size with the low one first, and the bytes. */
struct piece {
    uint8_t tag;
    const uint8_t *bytes;
    size_t size;
};

enum {
    PIECE_HEADER_SIZE = 3
};

void fuzz_start(void);
void fuzz_one(struct input input);

/* A target that links mutate.c defines the message in its pieces; NULL for plain bytes. */
extern const ProtobufCMessageDescriptor *const fuzz_schema;

bool input_next(struct input *input, struct piece *piece);

#define CHECK(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))
_Noreturn void fuzz_fail(const char *condition, const char *file, int line);

/* A path in the directory that fuzzing.py has prepared. It is never freed. */
const char *fuzz_path(const char *name);

/* A file in memory, read from its start. */
int fuzz_file(const void *bytes, size_t size);

/* Whether one of the product's allocations was made to fail during this input, so that it may give up. */
bool allocation_has_failed(void);
void allocations_spare(bool spared);

/* output.c. After the first, standard output is kept for the second, which checks that no terminal would act on it. */
void output_capture(void);
void output_check(void);
void text_check(const char *text);

/* users.c. Makes any look-up of a user or group a failure. */
void users_forbid(bool forbidden);
