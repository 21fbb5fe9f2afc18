#include "daemon/store/history_disk.h"

#include "common/base/scope.h"
#include "daemon/store/history_files.h"

#include <fcntl.h>
#include <sys/param.h>
#include <sys/stat.h>

uint64_t history_file_bytes(uint64_t max_bytes)
{
    /* A question about a short time reads up to two files in vain. */
    return MIN(max_bytes / 8, UINT64_C(16) << 20);
}

static int open_newest(struct history_disk *disk)
{
    int fd = openat(disk->directory, HISTORY_NEWEST, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0600);

    scope_close(&disk->newest);
    disk->newest = fd;
    return fd < 0 ? -errno : 0;
}

int history_disk_open(struct history_disk *disk, const char *directory)
{
    struct history_listing listing;

    *disk = (struct history_disk){-1, -1, 0};
    if (mkdir(directory, 0700) < 0 && errno != EEXIST)
        return -errno;
    disk->directory = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (disk->directory < 0)
        return -errno;
    int r = history_list(disk->directory, &listing);
    disk->last_number = history_last_number(&listing);
    free(listing.numbers);
    return r < 0 ? r : open_newest(disk);
}

static int rotate(struct history_disk *disk)
{
    if (renameat(disk->directory, HISTORY_NEWEST, disk->directory, history_file_name(disk->last_number + 1).text) == 0)
        disk->last_number++;
    else if (errno != ENOENT) /* an admin has moved it away */
        return -errno;
    return open_newest(disk);
}

static int write_all(int fd, const char *bytes, size_t length)
{
    while (length > 0) {
        ssize_t written = write(fd, bytes, length);

        if (written <= 0)
            return written < 0 ? -errno : -EIO;
        bytes += written;
        length -= (size_t)written;
    }
    return 0;
}

int history_disk_append(struct history_disk *disk, const char *line, size_t length, uint64_t max_bytes)
{
    struct stat status;
    char last;
    int r = 0;

    if (length >= max_bytes / 2)
        return -EMSGSIZE;
    if (fstat(disk->newest, &status) < 0 || status.st_nlink == 0)
        r = open_newest(disk);
    else if (status.st_size > 0 && (uint64_t)status.st_size + length >= history_file_bytes(max_bytes))
        r = rotate(disk);
    else if (status.st_size > 0 && pread(disk->newest, &last, 1, status.st_size - 1) == 1 && last != '\n')
        r = write_all(disk->newest, "\n", 1); /* ends a torn line */
    return r < 0 ? r : write_all(disk->newest, line, length);
}

void history_disk_close(struct history_disk *disk)
{
    scope_close(&disk->directory);
    scope_close(&disk->newest);
}
