#include "daemon/host/gpu/awake.h"

#include "common/base/backoff.h"
#include "common/base/file.h"
#include "common/base/scope.h"
#include "daemon/host/gpu/reset.h"
#include "daemon/host/process/child.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <xf86drm.h>

/* The child sleeps interruptibly only once the GPU has resumed. */
static bool is_waiting(pid_t child)
{
    char text[64];

    return file_read(text, sizeof(text), "/proc/%d/stat", child) < 0 || strstr(text, ") S") || strstr(text, ") Z");
}

/* amdgpu_drm_ioctl holds the GPU awake for the length of a call, and the child's call waits for a fence that never
 * comes. */
pid_t awake_begin(const char *root, const struct gpu *gpu, const struct partition *partition, struct error *error)
{
    uint32_t never;

    if (!gpu_can_sleep(root, gpu))
        return 0;
    AUTO_CLOSE int fd = file_open(O_RDWR, "%s/dev/dri/renderD%u", root, partition->render_minor);
    int r = fd < 0 ? fd : drmSyncobjCreate(fd, 0, &never) < 0 ? -errno : 0;
    pid_t child = r < 0 ? r : process_fork_mortal();
    if (child == 0)
        _exit(drmSyncobjWait(fd, &never, 1, INT64_MAX, DRM_SYNCOBJ_WAIT_FLAGS_WAIT_FOR_SUBMIT, NULL) != 0);
    if (child < 0)
        return error_set(error, child, "cannot keep the GPU awake: %m");
    for (struct backoff backoff = backoff_start(RESET_WAIT_MS, RESET_PAUSE_MS);
         !is_waiting(child) && backoff_wait(&backoff);)
        continue;
    return child;
}

void awake_end(const pid_t *child)
{
    if (*child > 0 && kill(*child, SIGKILL) == 0)
        waitpid(*child, NULL, 0);
}

uint64_t awake_time_asleep(const char *root, const struct gpu *gpu)
{
    uint64_t ms = 0;

    file_read_number(&ms, GPU_SYSFS "/power/runtime_suspended_time", root, gpu->pci);
    return ms;
}
