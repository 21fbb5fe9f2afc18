#include "common/base/file.h"

#include "common/base/scope.h"

#include <assert.h>
#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>

__attribute__((format(printf, 2, 0))) static int open_formatted(int flags, const char *format, va_list arguments)
{
    char path[PATH_MAX];

    if ((size_t)vsnprintf(path, sizeof(path), format, arguments) >= sizeof(path))
        return -ENAMETOOLONG;
    int fd = open(path, flags | O_CLOEXEC | O_NOCTTY, 0600);
    return fd < 0 ? -errno : fd;
}

__attribute__((format(printf, 3, 0))) static ssize_t read_formatted(char *text, size_t size, const char *format,
                                                                    va_list arguments)
{
    AUTO_CLOSE int fd = open_formatted(O_RDONLY, format, arguments);
    size_t length = 0;

    assert(size > 0);
    text[0] = '\0';
    if (fd < 0)
        return fd;
    while (length < size - 1) {
        ssize_t got = read(fd, text + length, size - 1 - length);
        if (got < 0) {
            text[0] = '\0';
            return -errno;
        }
        if (got == 0)
            break;
        length += (size_t)got;
    }
    while (length > 0 && (text[length - 1] == '\0' || isspace((unsigned char)text[length - 1])))
        length--;
    text[length] = '\0';
    return (ssize_t)length;
}

int file_open(int flags, const char *path_format, ...)
{
    va_list arguments;

    va_start(arguments, path_format);
    int fd = open_formatted(flags, path_format, arguments);
    va_end(arguments);
    return fd;
}

ssize_t file_read(char *text, size_t size, const char *path_format, ...)
{
    va_list arguments;

    va_start(arguments, path_format);
    ssize_t length = read_formatted(text, size, path_format, arguments);
    va_end(arguments);
    return length;
}

int file_read_number(uint64_t *number, const char *path_format, ...)
{
    char text[64];
    char *end;
    va_list arguments;

    va_start(arguments, path_format);
    ssize_t length = read_formatted(text, sizeof(text), path_format, arguments);
    va_end(arguments);
    if (length < 0)
        return (int)length;
    if (!isdigit((unsigned char)text[0]))
        return -EINVAL;
    errno = 0;
    uint64_t value = strtoull(text, &end, strncmp(text, "0x", 2) == 0 ? 16 : 10);
    if (errno || *end)
        return -EINVAL;
    *number = value;
    return 0;
}

int file_write(const char *text, const char *path_format, ...)
{
    va_list arguments;

    va_start(arguments, path_format);
    AUTO_CLOSE int fd = open_formatted(O_WRONLY | O_TRUNC, path_format, arguments);
    va_end(arguments);
    if (fd < 0)
        return fd;
    ssize_t written = write(fd, text, strlen(text));
    if (written < 0)
        return -errno;
    return (size_t)written == strlen(text) ? 0 : -EIO;
}

int file_replace(const char *path, const char *text, mode_t mode)
{
    char draft[PATH_MAX];

    if (snprintf(draft, sizeof(draft), "%s.draft", path) >= (int)sizeof(draft))
        return -ENAMETOOLONG;
    AUTO_CLOSE int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, mode);
    return fd < 0 || fchmod(fd, mode) < 0 || dprintf(fd, "%s", text) < 0 || rename(draft, path) < 0 ? -errno : 0;
}
