/* Formatting into buffers of a fixed size. What does not fit is cut. */
#pragma once

#include <stddef.h>

void text_format(char *text, size_t size, const char *format, ...) __attribute__((format(printf, 3, 4)));
void text_append(char *text, size_t size, const char *format, ...) __attribute__((format(printf, 3, 4)));

#define TEXT_FORMAT(array, ...) text_format(array, sizeof(array), __VA_ARGS__)
#define TEXT_APPEND(array, ...) text_append(array, sizeof(array), __VA_ARGS__)
