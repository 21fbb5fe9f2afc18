/* The policy's words for people. */
#include "daemon/policy/internal.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void words_set(char *text, size_t size, const char *from)
{
    size_t length = strnlen(from, size - 1);

    memmove(text, from, length);
    text[length] = '\0';
}

void words_append(char *text, size_t size, const char *format, ...)
{
    size_t used = strlen(text);
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(text + used, size - used, format, arguments);
    va_end(arguments);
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

void devices_describe(const struct policy *policy, const struct device_set *devices, char *text, size_t size)
{
    const char *separator = " ";

    words_set(text, size, device_set_count(devices) == 1 ? "GPU" : "GPUs");
    FOR_EACH_DEVICE(slot, devices) {
        words_append(text, size, "%s%s", separator, policy->devices[slot].facts.id);
        separator = ", ";
    }
}

void request_describe(const struct policy *policy, const struct request *request, char *text, size_t size)
{
    text[0] = '\0';
    if (device_set_empty(&request->named))
        words_append(text, size, "%u GPU%s", request->count, request->count == 1 ? "" : "s");
    else
        devices_describe(policy, &request->named, text, size);
}
