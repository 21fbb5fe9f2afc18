/* Other people's text, made safe to show. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TEXT_INVALID UINT32_MAX

/* Returns the length of the first UTF-8 character. A stray byte has length 1 and gives TEXT_INVALID. */
size_t text_decode(const char *text, uint32_t *character);

/* Whether a terminal would act on it: controls, line separators and changes of direction. */
bool text_is_control(uint32_t character);

/* Spells controls and stray bytes as \n, \x1b or \u202e. Doing so twice changes nothing. The first cuts what does not
 * fit; the second allocates, or returns NULL. */
void text_escape(char *escaped, size_t size, const char *text);
char *text_escaped(const char *text);
