/* A failure in words: what failed, why, and what to do. A function that can fail returns a negative errno and fills in
 * its caller's `struct error`. The struct has no pointer, so a child process can hand one back. */
#pragma once

#include "common/base/text.h"

struct error {
    char text[480];
};

/* Returns `number`, a negative errno, which %m in the format also names. The arguments may include error->text. */
int error_set(struct error *error, int number, const char *format, ...) __attribute__((format(printf, 3, 4)));
