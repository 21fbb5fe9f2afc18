#include "common/base/directory.h"

#include "common/base/text.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

__attribute__((format(printf, 2, 0))) static int format_path(char path[PATH_MAX], const char *format, va_list arguments)
{
    return (size_t)vsnprintf(path, PATH_MAX, format, arguments) < PATH_MAX ? 0 : -ENAMETOOLONG;
}

int directory_open(DIR **directory, const char *path_format, ...)
{
    char path[PATH_MAX];
    va_list arguments;

    va_start(arguments, path_format);
    int r = format_path(path, path_format, arguments);
    va_end(arguments);
    if (r)
        return r;
    *directory = opendir(path);
    if (*directory)
        return 0;
    return errno > 0 ? -errno : -EIO;
}

bool path_exists(const char *path_format, ...)
{
    char path[PATH_MAX];
    va_list arguments;

    va_start(arguments, path_format);
    int r = format_path(path, path_format, arguments);
    va_end(arguments);
    return !r && access(path, F_OK) == 0;
}

int link_name(char *name, size_t size, const char *path_format, ...)
{
    char path[PATH_MAX];
    char target[PATH_MAX];
    va_list arguments;

    name[0] = '\0';
    va_start(arguments, path_format);
    int r = format_path(path, path_format, arguments);
    va_end(arguments);
    if (r)
        return r;
    ssize_t length = readlink(path, target, sizeof(target) - 1);
    if (length < 0)
        return -errno;
    target[length] = '\0';
    const char *slash = strrchr(target, '/');
    text_format(name, size, "%s", slash ? slash + 1 : target);
    return 0;
}

bool name_number(const char *name, const char *prefix, uint32_t *number)
{
    size_t length = strlen(prefix);
    char *end;

    if (strncmp(name, prefix, length) != 0 || !isdigit((unsigned char)name[length]))
        return false;
    unsigned long long value = strtoull(name + length, &end, 10);
    if (*end || value > UINT32_MAX)
        return false;
    *number = (uint32_t)value;
    return true;
}

int directory_make_private(const char *path)
{
    char part[PATH_MAX];
    size_t length = 0;

    if (strlen(path) >= sizeof(part))
        return -ENAMETOOLONG;
    while (path[length]) {
        length += 1 + strcspn(path + length + 1, "/");
        TEXT_FORMAT(part, "%.*s", (int)length, path);
        if (access(part, F_OK) < 0 && mkdir(part, 0700) < 0 && errno != EEXIST)
            return -errno;
    }
    return 0;
}
