#include "daemon/host/gpu/cleaner.h"

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/scope.h"
#include "daemon/host/gpu/context.h"
#include "daemon/host/gpu/isolation.h"

#include <errno.h>
#include <poll.h>

/* amdgpu_job_timedout counts a ring's reset only after it has let the writer go on. */
enum {
    SLOW_MS = 500, /* so slow a job may have timed out */
    COUNTING_MS = 200
};

/* amdgpu_gfx_set_run_cleaner_shader */
static const char *explain_refusal(int r)
{
    switch (r) {
    case -EPERM:
        return "the GPU is being reset or suspended";
    case -ENOENT:
        return "it needs a kernel compute ring, so amdgpu.num_kcq must not be 0";
    case -EINVAL:
        return "the partition mode may have changed";
    default:
        return "see the kernel's log";
    }
}

int cleaner_run(const char *root, const struct gpu *gpu, const struct partition *partition, struct error *error)
{
    AUTO_CONTEXT struct context context = {0};
    char index[16];

    if (!gpu->cleaner_works)
        return error_set(error, -EOPNOTSUPP, "%s cannot be cleaned: %s", gpu->pci, gpu->cleaner_remark);
    AUTO_CLOSE int held = isolation_hold(root, gpu, partition, error);
    if (held < 0)
        return held;
    int r = context_open(root, partition, &context, error);
    if (r)
        return error_set(error, r, "cannot watch for a reset while cleaning: %s", error->text);
    TEXT_FORMAT(index, "%u\n", partition->index);
    uint64_t start = monotonic_ms();
    r = file_write(index, GPU_SYSFS "/run_cleaner_shader", root, gpu->pci);
    if (monotonic_ms() - start >= SLOW_MS)
        poll(NULL, 0, COUNTING_MS);
    /* The driver ignores its job's result, so a write that a reset cut short succeeds too. */
    int reset = context_check_no_reset(&context, error);
    if (r && reset != -ECANCELED)
        return error_set(error, r, "the cleaner shader failed: %m; %s", explain_refusal(r));
    return reset;
}
