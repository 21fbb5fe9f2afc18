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

const char *holders_told_to(const struct request *request, const struct policy_device *device, const char *reason)
{
    if (device->holders != HOLDERS_NONE && device->occupant != request->tenant.id)
        reason = "held open by a process: see `gpuvalet status`";
    return reason_told_to(request, reason);
}
