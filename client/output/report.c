#include "client/output/report.h"

#include "client/output/output.h"
#include "common/base/escape.h"

#include <stdlib.h>
#include <string.h>

#define REPLACEMENT "\xef\xbf\xbd"

static json_object *add(json_object *parent, const char *key, json_object *value)
{
    int r = key ? json_object_object_add(parent, key, value) : json_object_array_add(parent, value);

    must(r < 0 ? NULL : parent);
    return value;
}

json_object *report_new(void)
{
    json_object *report = must(json_object_new_object());

    report_number(report, "version", REPORT_VERSION);
    return report;
}

json_object *report_object(json_object *parent, const char *key)
{
    return add(parent, key, must(json_object_new_object()));
}

json_object *report_list(json_object *parent, const char *key)
{
    return add(parent, key, must(json_object_new_array()));
}

void report_null(json_object *parent, const char *key)
{
    add(parent, key, NULL);
}

void report_text(json_object *parent, const char *key, const char *text)
{
    if (!text) {
        report_null(parent, key);
        return;
    }

    char *valid = must(malloc(strlen(text) * strlen(REPLACEMENT) + 1));
    char *end = valid;
    while (*text) {
        uint32_t character;
        size_t length = text_decode(text, &character);

        end = character == TEXT_INVALID ? stpcpy(end, REPLACEMENT) : mempcpy(end, text, length);
        text += length;
    }
    *end = '\0';
    add(parent, key, must(json_object_new_string(valid)));
    free(valid);
}

void report_flag(json_object *parent, const char *key, bool value)
{
    add(parent, key, must(json_object_new_boolean(value)));
}

void report_number(json_object *parent, const char *key, uint64_t value)
{
    add(parent, key, must(json_object_new_uint64(value)));
}

void report_number_if(json_object *parent, const char *key, bool present, uint64_t value)
{
    if (present)
        report_number(parent, key, value);
    else
        report_null(parent, key);
}

void report_print(json_object *report, bool one_line)
{
    int style = one_line ? JSON_C_TO_STRING_PLAIN : JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED;
    const char *text = must((void *)json_object_to_json_string_ext(report, style | JSON_C_TO_STRING_NOSLASHESCAPE));

    /* json-c escapes only the controls below the space. The others can stand only inside strings. */
    while (*text) {
        uint32_t character;
        size_t length = text_decode(text, &character);

        if (character > ' ' && text_is_control(character))
            printf("\\u%04x", character);
        else
            (void)fwrite(text, 1, length, stdout);
        text += length;
    }
    putchar('\n');
    json_object_put(report);
}
