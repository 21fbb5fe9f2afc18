#include "client/kubelet/names.h"

#include <string.h>

#define LABEL_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"

static bool is_made_of(const char *text, const char *characters, size_t size)
{
    size_t length = text ? strspn(text, characters) : 0;

    return length > 0 && length < size && text[length] == '\0' && text[0] != '.' && text[0] != '-';
}

bool is_namespace(const char *text)
{
    return is_made_of(text, LABEL_CHARACTERS, NAMESPACE_SIZE);
}

bool is_object_name(const char *text)
{
    return is_made_of(text, LABEL_CHARACTERS ".", OBJECT_NAME_SIZE);
}

bool is_device_name(const char *text)
{
    return is_namespace(text); /* both are DNS labels */
}

bool is_uid(const char *text)
{
    return is_made_of(text, LABEL_CHARACTERS, UID_SIZE);
}
