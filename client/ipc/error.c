#include "client/ipc/error.h"

#include "common/base/escape.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

static _Thread_local char last_error[ERROR_TEXT_SIZE];

const char *client_error(void)
{
    return last_error;
}

int client_fail(int error, const char *format, ...)
{
    char text[ERROR_TEXT_SIZE];
    va_list arguments;

    va_start(arguments, format);
    errno = -error;
    (void)vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    text_escape(last_error, sizeof(last_error), text);
    return error;
}

int client_fail_memory(void)
{
    return client_fail(-ENOMEM, "out of memory");
}

int refusal_errno(const Wire__Error *refusal)
{
    switch (refusal->code) {
    case WIRE__ERROR__CODE__INVALID:
        return -EINVAL;
    case WIRE__ERROR__CODE__BUSY:
        return -EBUSY;
    case WIRE__ERROR__CODE__DENIED:
        return -EACCES;
    case WIRE__ERROR__CODE__CONFIGURATION:
        return -ENOTSUP;
    case WIRE__ERROR__CODE__NOT_FOUND:
        return -ENOENT;
    default:
        return -ENODEV;
    }
}

int client_refused(const Wire__Error *refusal)
{
    return client_fail(refusal_errno(refusal), "%s", refusal->message);
}
