#include "daemon/host/gpu/context.h"

#include "common/base/backoff.h"
#include "common/base/file.h"
#include "common/base/scope.h"
#include "daemon/host/gpu/reset.h"

#include <amdgpu_drm.h>
#include <fcntl.h>

#ifndef AMDGPU_CTX_QUERY2_FLAGS_RESET_IN_PROGRESS
#define AMDGPU_CTX_QUERY2_FLAGS_RESET_IN_PROGRESS (1 << 5)
#endif

int context_open(const char *root, const struct partition *partition, struct context *context, struct error *error)
{
    AUTO_CLOSE int fd = file_open(O_RDWR, "%s/dev/dri/renderD%u", root, partition->render_minor);
    uint32_t major;
    uint32_t minor;

    *context = (struct context){0};
    if (fd < 0)
        return error_set(error, fd, "cannot open %s/dev/dri/renderD%u: %m", root, partition->render_minor);
    int r = amdgpu_device_initialize(fd, &major, &minor, &context->device);
    if (!r)
        r = amdgpu_cs_ctx_create(context->device, &context->handle);
    if (!r)
        return 0;
    context_close(context);
    return error_set(error, r < 0 ? r : -EIO, "cannot make a context on renderD%u: %m; see the kernel's log",
                     partition->render_minor);
}

int context_check_no_reset(const struct context *context, struct error *error)
{
    uint64_t flags = 0;
    int r = amdgpu_cs_query_reset_state2(context->handle, &flags);

    if (r)
        return error_set(error, r, "cannot tell whether the GPU was reset while it was cleaned: %m");
    if (flags &
        (AMDGPU_CTX_QUERY2_FLAGS_RESET | AMDGPU_CTX_QUERY2_FLAGS_VRAMLOST | AMDGPU_CTX_QUERY2_FLAGS_RESET_IN_PROGRESS))
        return error_set(error, -ECANCELED, "the GPU was reset while it was cleaned; see the kernel's log");
    return 0;
}

void context_await_reset(const char *root, const struct partition *partition)
{
    AUTO_CONTEXT struct context context = {0};
    uint64_t flags = 0;
    struct error error;
    struct backoff backoff = backoff_start(RESET_WAIT_MS, RESET_PAUSE_MS);

    do {
        if ((context.handle || context_open(root, partition, &context, &error) == 0) &&
            (amdgpu_cs_query_reset_state2(context.handle, &flags) != 0 ||
             !(flags & AMDGPU_CTX_QUERY2_FLAGS_RESET_IN_PROGRESS)))
            return;
    } while (backoff_wait(&backoff));
}

void context_close(struct context *context)
{
    if (context->handle)
        amdgpu_cs_ctx_free(context->handle);
    if (context->device)
        amdgpu_device_deinitialize(context->device);
    *context = (struct context){0};
}
