#include "common/base/gfx_target.h"

#include "common/base/text.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <strings.h>

#define BLANKS " \t\r\n"

void gfx_target_format(uint32_t version, char target[GFX_TARGET_SIZE])
{
    target[0] = '\0';
    if (version != 0)
        text_format(target, GFX_TARGET_SIZE, "gfx%u%x%x", version / 10000, version / 100 % 100, version % 100);
}

int gfx_target_parse(const char *text, char target[GFX_TARGET_SIZE], struct error *error)
{
    const size_t prefix = strlen("gfx");

    target[0] = '\0';
    if (!text)
        return 0;
    const char *name = text + strspn(text, BLANKS);
    size_t digits = strncasecmp(name, "gfx", prefix) == 0 ? strspn(name + prefix, "0123456789abcdefABCDEF") : 0;
    size_t length = digits == 3 || digits == 4 ? prefix + digits : 0;
    const char *rest = name + length + strspn(name + length, BLANKS);

    if (length > 0 && *rest == ':')
        return error_set(error, -EINVAL, "a target takes no features: write %.*s, not '%.60s'", (int)length, name,
                         text);
    if (length == 0 || *rest)
        return error_set(error, -EINVAL, "'%.60s' is no target: name one GPU's, such as gfx942 or gfx1100", text);
    for (size_t i = 0; i < length; i++)
        target[i] = (char)tolower((unsigned char)name[i]);
    target[length] = '\0';
    return 0;
}
