/* The input is kfd/rls or kfd/mqds in debugfs. */
#include "daemon/host/gpu/user_queues.h"
#include "common/base/scope.h"
#include "tests/fuzz/fuzz.h"

enum {
    GPU_ID = 0x3e8
};

void fuzz_start(void)
{
}

void fuzz_one(struct input input)
{
    AUTO_FCLOSE FILE *file = fdopen(fuzz_file(input.bytes, input.size), "r");
    struct user_queues queues = {0};

    CHECK(file && (user_queues_parse_runlists(file, GPU_ID, &queues) == 0 || allocation_has_failed()));
    for (uint32_t gc_version = 110000; gc_version <= 120000; gc_version += 10000)
        CHECK(fseek(file, 0, SEEK_SET) == 0 &&
              (user_queues_parse_descriptors(file, GPU_ID, gc_version, &queues) == 0 || allocation_has_failed()));
    for (size_t i = 0; i < queues.count; i++)
        CHECK(queues.list[i].gpu_id == GPU_ID && !(queues.list[i].pid && queues.list[i].pasid));
    user_queues_free(&queues);
}
