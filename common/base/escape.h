/* Makes text that a tenant chose safe to show on a terminal or in a log. The result is valid UTF-8 with no control
 * character. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define TEXT_INVALID UINT32_MAX

/* Returns the length of the first UTF-8 character. A stray byte has length 1 and gives TEXT_INVALID. */
size_t text_decode(const char *text, uint32_t *character);

/* Whether a terminal would act on the character: controls, line separators and changes of direction. */
bool text_is_control(uint32_t character);

/* These spell controls and stray bytes as \n, \x1b or \u202e. Escaping twice changes nothing. text_escape cuts what
 * does not fit; text_escaped allocates, or returns NULL. */
void text_escape(char *escaped, size_t size, const char *text);
char *text_escaped(const char *text);

/* Writes a JSON string in printable ASCII alone. A stray byte becomes the replacement character. */
void text_put_json(FILE *out, const char *text);
