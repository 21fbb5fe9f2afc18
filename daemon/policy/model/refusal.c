#include "daemon/policy/model/refusal.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void reason_set(char *text, size_t size, const char *from)
{
    size_t length = strnlen(from, size - 1);

    memmove(text, from, length);
    text[length] = '\0';
}

bool refuse(struct refusal *refusal, enum refusal_kind kind, const char *format, ...)
{
    va_list arguments;

    if (!refusal)
        return false;
    refusal->kind = kind;
    va_start(arguments, format);
    (void)vsnprintf(refusal->text, sizeof(refusal->text), format, arguments);
    va_end(arguments);
    return false;
}

const char *name_told_to(const struct request *request, const struct tenant *tenant)
{
    return request->contained && tenant->id != request->tenant.id ? ANOTHER_TENANT : tenant->name;
}

const char *reason_told_to(const struct request *request, const char *reason)
{
    return request->contained ? HIDDEN_REASON : reason;
}
