#include "daemon/engine/lease/verification.h"

#include "daemon/engine/core/engine.h"
#include "daemon/loop/log.h"

/* When a canary has survived, the idle partitions were cleaned by the same cleaner, so each must now prove its own. */
static void tell_policy(struct device *device, bool canary_failed)
{
    struct engine *engine = device->engine;
    unsigned first = gpu_slot_of(device->slot) * PARTITIONS_PER_GPU;

    for (unsigned slot = first; slot < first + PARTITIONS_PER_GPU; slot++) {
        struct device *sibling = engine->state->devices[slot];

        if (!sibling)
            continue;

        struct device_facts facts = sibling->model->facts;
        if (canary_failed)
            policy_set_canary_failed(engine->policy, sibling->model, true);
        if (facts.usable && device->gpu->probed)
            verification_fill_facts(&device->gpu->verification, device->gpu->probed, &facts);
        policy_set_cleaning(engine->policy, sibling->model, facts.cleaning, facts.cleaner_remark);
        policy_set_proofs(engine->policy, sibling->model, facts.vram_uncleared, facts.switch_unproven);
        policy_set_handles(engine->policy, sibling->model, facts.handles_unsafe);
        if (canary_failed && sibling != device)
            policy_device_reset(engine->policy, sibling->model);
    }
}

void verification_take_report(struct device *device, const struct verify_report *report)
{
    static const char *const outcomes[] = {[VERIFY_UNTRIED] = "is not verified",
                                           [VERIFY_PASSED] = "is verified",
                                           [VERIFY_INCONCLUSIVE] = "could not be verified",
                                           [VERIFY_FAILED] = "does not work",
                                           [VERIFY_NO_SCRUB] = "does not work"};
    struct verification *verification = &device->gpu->verification;
    enum verify_result before = verification->report.result;
    bool newly_failed = report->result == VERIFY_FAILED && device->model->facts.cleaning == CLEANING_FIRMWARE &&
                        !device->model->canary_failed;

    log_message(verify_result_is_failure(report->result) ? LOG_ERR : LOG_INFO, "the cleaning of GPU %s %s: %s",
                device->model->facts.id, outcomes[report->result], report->detail);
    if (report->result == VERIFY_PASSED) {
        policy_set_canary_failed(device->engine->policy, device->model, false);
        verification->verified_at = wall_time(device->engine->loop->now);
    }
    /* Only a pass undoes a failure, and a canary that did not run undoes nothing. */
    if ((report->result == VERIFY_UNTRIED && before != VERIFY_UNTRIED) ||
        (report->result == VERIFY_INCONCLUSIVE && before == VERIFY_FAILED))
        return;
    verification->report = *report;
    verification->stale = false;
    verification->switch_cleans &= !verify_result_is_failure(report->result);
    verification->runs += report->result != VERIFY_UNTRIED;
    tell_policy(device, newly_failed);
}

void verification_take_switch_report(struct device *device, const struct verify_report *report)
{
    bool cleans = report->result == VERIFY_PASSED;

    log_message(cleans ? LOG_INFO : LOG_ERR, "different users may%s share GPU %s under the kernel's isolation: %s",
                cleans ? "" : " not", device->model->facts.id, report->detail);
    device->gpu->verification.switch_cleans = cleans;
    tell_policy(device, false);
}

void verification_take_allocation(struct device *device, enum allocation allocation)
{
    if (allocation == ALLOCATION_UNKNOWN || allocation == device->gpu->verification.allocation)
        return;
    if (allocation == ALLOCATION_LEAKS)
        log_message(LOG_WARNING, "GPU %s changes hands only when all of its VRAM can be wiped: " VRAM_UNCLEARED_REASON,
                    device->model->facts.id);
    device->gpu->verification.allocation = allocation;
    tell_policy(device, false);
}

void verification_take_handles(struct device *device, enum handles handles)
{
    const struct device_facts *facts = &device->model->facts;

    if (handles == HANDLES_UNKNOWN || handles == device->gpu->verification.handles)
        return;
    if (handles == HANDLES_FAULTY)
        log_message(LOG_WARNING,
                    "this kernel's driver lets a process on GPU %s take the buffers of the GPU's other partitions, %s",
                    facts->id,
                    facts->handles_ignored ? "and IgnoreGEMHandleFault=yes puts different users there all the same"
                                           : "so different users have them at once only through brokered leases");
    device->gpu->verification.handles = handles;
    tell_policy(device, false);
}

void verification_outdate(struct device *device, bool was_reset)
{
    struct verification *verification = &device->gpu->verification;

    if (verification->stale && !(was_reset && verification->switch_cleans))
        return;
    verification->stale = true;
    verification->switch_cleans &= !was_reset;
    tell_policy(device, false);
}
