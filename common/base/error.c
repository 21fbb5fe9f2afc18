#include "common/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

int error_set(struct error *error, int number, const char *format, ...)
{
    struct error fresh = {0};
    va_list arguments;

    errno = -number;
    va_start(arguments, format);
    (void)vsnprintf(fresh.text, sizeof(fresh.text), format, arguments);
    va_end(arguments);
    *error = fresh;
    return number;
}
