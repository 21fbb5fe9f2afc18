#include "daemon/tasks/disk/save_file.h"

#include "common/base/scope.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static int work(const struct host *host, const void *in, void *out, struct error *error)
{
    const struct save_file_input *input = in;
    const char *path = host->options.history_directory;
    char draft[sizeof(input->name) + 4];

    if (input->size == 0)
        return error_set(error, -EFBIG, "cannot write %s/%s: %m", path, input->name);
    TEXT_FORMAT(draft, "%s.new", input->name);

    AUTO_CLOSE int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int fd = directory < 0 ? -1 : openat(directory, draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    (void)out;
    if (fd >= 0)
        errno = ENOSPC; /* what a short write means */
    if (fd < 0 || write(fd, input->bytes, input->size) != (ssize_t)input->size || fsync(fd) < 0 ||
        renameat(directory, draft, directory, input->name) < 0 || fsync(directory) < 0)
        return error_set(error, -errno, "cannot write %s/%s: %m", path, input->name);
    return 0;
}

const struct task_kind save_file_task = {
    .what = "storing the drains or the bookings", .input_size = sizeof(struct save_file_input), .work = work};
