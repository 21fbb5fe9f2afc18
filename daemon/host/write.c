#include "daemon/host/write.h"

#include "common/base/file.h"
#include "common/base/scope.h"

#include <fcntl.h>
#include <stdarg.h>
#include <string.h>

int file_write(const char *text, const char *path_format, ...)
{
    AUTO_FREE char *path = NULL;
    va_list arguments;

    va_start(arguments, path_format);
    int length = vasprintf(&path, path_format, arguments);
    va_end(arguments);
    if (length < 0) {
        path = NULL;
        return -ENOMEM;
    }
    AUTO_CLOSE int fd = file_open(O_WRONLY | O_TRUNC, "%s", path);
    if (fd < 0)
        return fd;
    ssize_t written = write(fd, text, strlen(text));
    if (written < 0)
        return -errno;
    return (size_t)written == strlen(text) ? 0 : -EIO;
}
