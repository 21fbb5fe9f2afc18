#include "daemon/tasks/disk/save_drains.h"

#include "common/base/scope.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static int work(const struct host *host, const void *in, void *out, struct error *error)
{
    const struct save_drains_input *input = in;
    const char *path = host->options.history_directory;
    AUTO_CLOSE int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int fd =
        directory < 0 ? -1 : openat(directory, DRAINS_FILE ".new", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    (void)out;
    if (fd >= 0)
        errno = ENOSPC; /* what a short write means */
    if (fd < 0 || write(fd, input->bytes, input->size) != (ssize_t)input->size || fsync(fd) < 0 ||
        renameat(directory, DRAINS_FILE ".new", directory, DRAINS_FILE) < 0 || fsync(directory) < 0)
        return error_set(error, -errno, "cannot write %s/" DRAINS_FILE ": %m", path);
    return 0;
}

const struct task_kind save_drains_task = {
    .what = "storing the drains", .input_size = sizeof(struct save_drains_input), .work = work};
