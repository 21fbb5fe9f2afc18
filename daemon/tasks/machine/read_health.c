#include "daemon/tasks/machine/read_health.h"

static int work(const struct host *host, const void *gpu, void *health, struct error *error)
{
    (void)error;
    memory_health_read_if_awake(host->options.root, gpu, health);
    return 0;
}

const struct task_kind read_health_task = {.what = "reading the memory counts",
                                           .input_size = sizeof(struct gpu),
                                           .result_size = sizeof(struct memory_health),
                                           .work = work};
