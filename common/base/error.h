/* A failure in words: what failed, why, and what to do. */
#pragma once

#include <stddef.h>

struct why {
    char text[480];
};

/* Returns `error`, a negative errno, which %m in the format also names. The arguments may include why->text. */
int why_fail(struct why *why, int error, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* Both cut what does not fit. */
void text_format(char *text, size_t size, const char *format, ...) __attribute__((format(printf, 3, 4)));
void text_append(char *text, size_t size, const char *format, ...) __attribute__((format(printf, 3, 4)));

#define TEXT_FORMAT(array, ...) text_format(array, sizeof(array), __VA_ARGS__)
#define TEXT_APPEND(array, ...) text_append(array, sizeof(array), __VA_ARGS__)
