#include "daemon/host/gpu/isolation.h"

#include "common/base/file.h"
#include "common/base/scope.h"
#include "common/probe/isolation_values.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/file.h>

/* Any user could lock enforce_isolation itself and stall the daemon. Only root can open these two files, and opening
 * them does nothing. */
static int open_lock(const char *root, const struct gpu *gpu)
{
    int fd = file_open(O_WRONLY, GPU_SYSFS "/rescan", root, gpu->pci);

    return fd == -ENOENT ? file_open(O_WRONLY, GPU_SYSFS "/run_cleaner_shader", root, gpu->pci) : fd;
}

int isolation_hold(const char *root, const struct gpu *gpu, const struct partition *partition, struct error *error)
{
    struct flock byte = {.l_type = F_WRLCK, .l_start = partition->index, .l_len = 1};
    AUTO_CLOSE int fd = open_lock(root, gpu);

    if (fd < 0 || fcntl(fd, F_OFD_SETLKW, &byte) < 0)
        return error_set(error, fd < 0 ? fd : -errno, "cannot lock the isolation of %s: %m", gpu->pci);
    return fd_take(&fd);
}

static int read_values(const char *root, const struct gpu *gpu, const struct partition *partition,
                       int values[PARTITION_MAX], struct error *error)
{
    int count = isolation_values_read(root, gpu->pci, values);

    if (count < 0)
        return error_set(error, count, "cannot read enforce_isolation of %s: %m", gpu->pci);
    if (partition->index >= (uint32_t)count)
        return error_set(error, -ESTALE, "enforce_isolation of %s has no value for partition %u: its mode has changed",
                         gpu->pci, partition->index);
    return count;
}

/* Returns the value to write. Newer drivers have the values 2 and 3, which only an admin sets, so the value from
 * before isolation is noted in a file. A full disk loses that value, but fails no lease. */
static int exchange_value(const char *directory, const struct gpu *gpu, const struct partition *partition, int now)
{
    char path[PATH_MAX];
    uint64_t earlier = ISOLATION_VALUE_OFF;

    TEXT_FORMAT(path, "%s/isolation-%s-%u", directory, gpu->pci, partition->index);
    if (now == ISOLATION_VALUE_ON) {
        file_read_number(&earlier, "%s", path);
        return (int)earlier;
    }
    unlink(path);
    AUTO_CLOSE int note = now == ISOLATION_VALUE_OFF ? -1 : file_open(O_WRONLY | O_CREAT | O_EXCL, "%s", path);
    if (note >= 0)
        (void)dprintf(note, "%d\n", now);
    return ISOLATION_VALUE_ON;
}

/* The driver's parser wants exactly one space between values. */
static int write_values(const char *root, const struct gpu *gpu, const int *values, int count, struct error *error)
{
    /* amdgpu_gfx_set_enforce_isolation talks to MES without waking the GPU. An open keeps it awake for seconds. */
    AUTO_CLOSE int waker = gpu_can_sleep(root, gpu)
                               ? file_open(O_RDONLY, "%s/dev/dri/renderD%u", root, gpu->partitions[0].render_minor)
                               : -1;
    char text[128] = "";

    if (waker < 0 && gpu_is_asleep(root, gpu))
        return error_set(error, waker, "cannot wake %s to write its enforce_isolation: %m", gpu->pci);
    for (int i = 0; i < count; i++)
        TEXT_APPEND(text, "%d%c", values[i], i + 1 < count ? ' ' : '\n');
    int r = file_write(text, GPU_SYSFS "/enforce_isolation", root, gpu->pci);
    if (r)
        return error_set(error, r, "cannot write enforce_isolation of %s: %m; see the kernel's log", gpu->pci);
    return 0;
}

int isolation_get(const char *root, const struct gpu *gpu, const struct partition *partition, struct error *error)
{
    int values[PARTITION_MAX] = {0};

    if (!gpu->has_isolation)
        return 0;
    int count = read_values(root, gpu, partition, values, error);
    return count < 0 ? count : values[partition->index] == ISOLATION_VALUE_ON;
}

int isolation_set(const char *root, const char *directory, const struct gpu *gpu, const struct partition *partition,
                  bool on, struct error *error)
{
    int values[PARTITION_MAX] = {0};

    if (!gpu->has_isolation)
        return on ? error_set(error, -EOPNOTSUPP, "%s cannot be isolated: its driver has no enforce_isolation",
                              gpu->pci)
                  : 0;
    AUTO_CLOSE int lock = isolation_hold(root, gpu, partition, error);
    if (lock < 0)
        return lock;
    /* A write replaces every partition's value, so neighbours take turns too. */
    if (flock(lock, LOCK_EX) < 0)
        return error_set(error, -errno, "cannot lock %s to set its isolation: %m", gpu->pci);
    int count = read_values(root, gpu, partition, values, error);
    if (count < 0)
        return count;
    if ((values[partition->index] == ISOLATION_VALUE_ON) == on)
        return 0;
    values[partition->index] = exchange_value(directory, gpu, partition, values[partition->index]);
    int r = write_values(root, gpu, values, count, error);
    if (r)
        return r;
    int now = isolation_get(root, gpu, partition, error);
    if (now < 0)
        return now;
    if (now != on)
        return error_set(error, -EIO, "enforce_isolation of %s did not stay %s; something else may be writing it",
                         gpu->pci, on ? "on" : "off");
    return 1;
}
