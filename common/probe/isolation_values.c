#include "common/probe/isolation_values.h"

#include "common/base/file.h"

#include <errno.h>
#include <stdlib.h>

int isolation_values_read(const char *root, const char *pci, int values[PARTITION_MAX])
{
    char text[128];
    ssize_t length = file_read(text, sizeof(text), GPU_SYSFS "/enforce_isolation", root, pci);
    int count = 0;

    if (length < 0)
        return (int)length;
    for (char *next = text, *end; *next; next = end) {
        long value = strtol(next, &end, 10);
        if (end == next || count == PARTITION_MAX || value < 0 || value > INT32_MAX)
            return -EBADMSG;
        values[count++] = (int)value;
    }
    return count > 0 ? count : -EBADMSG;
}
