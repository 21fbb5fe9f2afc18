#include "daemon/tasks/lease/holder_scan.h"

#include "daemon/host/gpu/fences.h"
#include "daemon/host/holders/evict.h"
#include "daemon/tasks/common/holder_wait.h"

static bool tenant_is_to_blame(const struct holder_scan_input *input, const struct holders *holders)
{
    bool passed_on = input->only_tenant_had_it && holders->of_kind[HOLDER_OTHER];
    /* Of the tenants who shared the device, the last to come is not to blame for the others' buffers. */
    bool keeps_vram = holders->vram.buffers.count > 0 && holders->vram.tenant == input->last_tenant;

    return holders->of_kind[HOLDER_TENANTS] || holders->hidden || holders->exited || holders->doorbells || passed_on ||
           keeps_vram;
}

static int work(const struct host *host, const void *in, void *out, struct error *error)
{
    const struct holder_scan_input *input = in;
    struct holder_scan_result *result = out;
    uint64_t settle_ms = input->settles ? HOLDERS_SETTLE_MS : 0;
    struct holders holders = {0};
    struct target target;
    int r = target_open(&target, host, &input->device, error);

    if (r < 0)
        return r;
    target.search.filter = &input->filter;
    r = holders_find_settled(&target.search, settle_ms, &holders, error);
    if (r == 0 && holders.of_kind[HOLDER_TENANTS]) {
        evict(&(struct eviction){-1, -1, &target.search, 1, input->grace_ms, NULL, 0});
        holders_free(&holders);
        r = holders_find_settled(&target.search, settle_ms, &holders, error);
    }
    result->searched = r == 0;
    if (r == 0 && holders_block(&holders)) {
        result->vram_kept = holders.vram.buffers.count > 0;
        result->seen = tenant_is_to_blame(input, &holders) ? HOLDERS_TENANT : HOLDERS_FOREIGN;
        holders_explain(&holders, &result->reason);
        result->has_occupant = holders_are_one_user(&holders, &result->occupant);
    } else if (r == 0 && input->awaits_work) {
        r = fences_wait(target.root, target.gpu, target.partition, input->work_timeout_ms, error);
    }
    holders_free(&holders);
    return r;
}

const struct task_kind holder_scan_task = {.what = "the search for holders",
                                           .input_size = sizeof(struct holder_scan_input),
                                           .result_size = sizeof(struct holder_scan_result),
                                           .work = work,
                                           .shares_helper = true};
