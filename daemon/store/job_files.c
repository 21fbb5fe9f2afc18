#include "daemon/store/job_files.h"

#include "common/base/scope.h"
#include "common/base/text.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

enum {
    DIRECTORY = O_RDONLY | O_DIRECTORY | O_CLOEXEC,
    FILE_MAX = 4 << 20
};

struct job_file_name job_file_name(uint64_t id, const char *suffix)
{
    struct job_file_name name;

    TEXT_FORMAT(name.text, "%" PRIu64 "%s", id, suffix);
    return name;
}

int job_folder_open(const char *history_directory)
{
    AUTO_CLOSE int parent = open(history_directory, DIRECTORY);

    if (parent < 0 || (mkdirat(parent, JOBS_FOLDER, 0700) == 0 ? fsync(parent) < 0 : errno != EEXIST))
        return -errno;

    int folder = openat(parent, JOBS_FOLDER, DIRECTORY);
    return folder < 0 ? -errno : folder;
}

int job_file_write(int folder, uint64_t id, const char *suffix, const void *bytes, size_t size)
{
    struct job_file_name draft = job_file_name(id, ".new");
    AUTO_CLOSE int fd = openat(folder, draft.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    if (fd < 0)
        return -errno;
    errno = ENOSPC; /* what a short write means */
    if (write(fd, bytes, size) == (ssize_t)size && fsync(fd) == 0 &&
        renameat(folder, draft.text, folder, job_file_name(id, suffix).text) == 0 && fsync(folder) == 0)
        return 0;

    int r = -errno;
    unlinkat(folder, draft.text, 0);
    return r;
}

int job_file_read(int folder, uint64_t id, const char *suffix, const ProtobufCMessageDescriptor *descriptor,
                  void **message)
{
    AUTO_CLOSE int fd = openat(folder, job_file_name(id, suffix).text, O_RDONLY | O_CLOEXEC);
    struct stat file;

    *message = NULL;
    if (fd < 0 || fstat(fd, &file) < 0)
        return -errno;
    if (file.st_size > FILE_MAX)
        return -EBADMSG;

    size_t size = (size_t)file.st_size;
    AUTO_FREE uint8_t *bytes = malloc(size + 1);
    if (!bytes)
        return -ENOMEM;
    if (read(fd, bytes, size) == (ssize_t)size)
        *message = protobuf_c_message_unpack(descriptor, NULL, size, bytes);
    return *message ? 0 : -EBADMSG;
}

static int change_suffix(int folder, uint64_t id, const char *from, const char *to)
{
    if (renameat(folder, job_file_name(id, from).text, folder, job_file_name(id, to).text) < 0)
        return -errno;
    return fsync(folder) < 0 ? -errno : 0;
}

int job_file_mark_started(int folder, uint64_t id)
{
    return change_suffix(folder, id, JOB_WAITING, JOB_STARTED);
}

int job_file_mark_waiting(int folder, uint64_t id)
{
    return change_suffix(folder, id, JOB_STARTED, JOB_WAITING);
}
