#include "common/base/escape.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    REPLACEMENT_CHARACTER = 0xfffd,
    SPELLING_SIZE = 12,
    GROWTH_MAX = 4 /* one byte becomes \xNN */
};

size_t text_decode(const char *text, uint32_t *character)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;

    *character = bytes[0] < 0x80 ? bytes[0] : TEXT_INVALID;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
        return 1;

    size_t length = 2U + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
    uint32_t value = bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 1;
        value = value << 6 | (bytes[i] & 0x3fU);
    }
    if (value < smallest[length] || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff))
        return 1;
    *character = value;
    return length;
}

bool text_is_control(uint32_t character)
{
    return character < 0x20 || (character >= 0x7f && character <= 0x9f) || character == 0x61c || character == 0x200e ||
           character == 0x200f || (character >= 0x2028 && character <= 0x202e) ||
           (character >= 0x2066 && character <= 0x2069);
}

static size_t spell_first(const char *text, char spelling[SPELLING_SIZE])
{
    uint32_t character;
    size_t length = text_decode(text, &character);

    if (character != TEXT_INVALID && !text_is_control(character))
        (void)snprintf(spelling, SPELLING_SIZE, "%.*s", (int)length, text);
    else if (character == '\n')
        (void)snprintf(spelling, SPELLING_SIZE, "\\n");
    else if (character == '\t')
        (void)snprintf(spelling, SPELLING_SIZE, "\\t");
    else if (length == 1)
        (void)snprintf(spelling, SPELLING_SIZE, "\\x%02x", (unsigned char)*text);
    else
        (void)snprintf(spelling, SPELLING_SIZE, "\\u%04x", character);
    return length;
}

void text_escape(char *escaped, size_t size, const char *text)
{
    size_t used = 0;

    while (*text) {
        char spelling[SPELLING_SIZE];

        if (*text >= ' ' && *text <= '~' && used + 1 < size) {
            escaped[used++] = *text++;
            continue;
        }
        text += spell_first(text, spelling);
        size_t length = strlen(spelling);
        if (used + length >= size)
            break;
        memcpy(escaped + used, spelling, length + 1);
        used += length;
    }
    escaped[used] = '\0';
}

char *text_escaped(const char *text)
{
    size_t size = strlen(text) * GROWTH_MAX + 1;
    char *escaped = malloc(size);

    if (escaped)
        text_escape(escaped, size, text);
    return escaped;
}

static uint32_t next_character(const char **text)
{
    uint32_t character;

    *text += text_decode(*text, &character);
    return character == TEXT_INVALID ? REPLACEMENT_CHARACTER : character;
}

void text_put_json(FILE *out, const char *text)
{
    putc_unlocked('"', out);
    for (const char *next = text; *next;) {
        uint32_t character = next_character(&next);

        if (character == '"' || character == '\\')
            fprintf(out, "\\%c", (int)character);
        else if (character >= ' ' && character <= '~')
            putc_unlocked((int)character, out);
        else if (character < 0x10000)
            fprintf(out, "\\u%04x", character);
        else
            fprintf(out, "\\u%04x\\u%04x", 0xd800 + ((character - 0x10000) >> 10), 0xdc00 + (character & 0x3ff));
    }
    putc_unlocked('"', out);
}
