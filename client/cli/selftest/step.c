#include "client/cli/selftest/step.h"

#include "client/ipc/feed.h"

#include <errno.h>
#include <string.h>

int selftest_find_device(struct selftest *test)
{
    const Wire__Status *status = test->status.message->status;

    test->device = NULL;
    if (!status)
        return client_fail(-EPROTO, "gpuvaletd's answer holds no status");
    for (size_t i = 0; test->id && i < status->n_gpus; i++)
        if (strcmp(status->gpus[i]->id, test->id) == 0)
            test->device = status->gpus[i];
    return test->device || !test->id ? 0 : client_fail(-ENODEV, "gpuvaletd no longer lists GPU %s", test->id);
}

int selftest_refresh(struct selftest *test)
{
    test->device = NULL;
    int r = status_ask(false, &test->status);
    return r < 0 ? r : selftest_find_device(test);
}
