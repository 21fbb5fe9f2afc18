#include "common/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

int why_fail(struct why *why, int error, const char *format, ...)
{
    struct why fresh = {0};
    va_list arguments;

    errno = -error;
    va_start(arguments, format);
    (void)vsnprintf(fresh.text, sizeof(fresh.text), format, arguments);
    va_end(arguments);
    *why = fresh;
    return error;
}

void text_format(char *text, size_t size, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(text, size, format, arguments);
    va_end(arguments);
}

void text_append(char *text, size_t size, const char *format, ...)
{
    size_t used = strnlen(text, size);
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(text + used, size - used, format, arguments);
    va_end(arguments);
}
