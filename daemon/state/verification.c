#include "daemon/state/verification.h"

#include <string.h>
#include <sys/utsname.h>

void verification_check_subject(struct verification *verification, const struct gpu *gpu)
{
    struct verification fresh = {.runs = verification->runs};
    struct utsname system = {0};

    uname(&system);
    TEXT_FORMAT(fresh.subject, "device %04x, firmware", gpu->device_id);
    for (size_t i = 0; i < FIRMWARE_COUNT; i++)
        TEXT_APPEND(fresh.subject, " %u", gpu->firmware[i]);
    TEXT_APPEND(fresh.subject, ", %s cleaner, Linux %s", gpu->cleaner_works ? "with" : "no", system.release);
    if (gpu->usable && strcmp(verification->subject, fresh.subject) != 0)
        *verification = fresh;
}

void verification_fill_facts(const struct verification *verification, const struct gpu *gpu, struct device_facts *facts)
{
    const struct verify_report *report = &verification->report;

    facts->cleaning = gpu->cleaner_works ? CLEANING_FIRMWARE : CLEANING_NONE;
    facts->vram_uncleared = verification->allocation != ALLOCATION_CLEARS;
    facts->handles_unsafe = verification->handles != HANDLES_SAFE;
    facts->switch_unproven = !verification->switch_cleans && facts->verify != VERIFY_OFF;
    TEXT_FORMAT(facts->cleaner_remark, "%s", gpu->cleaner_remark);
    if (gpu->cleaner_works || !gpu->usable)
        return;
    if (!gpu->has_shaders)
        TEXT_APPEND(facts->cleaner_remark, "; and %s", gpu->shaders_remark);
    else if (verify_result_is_failure(report->result))
        TEXT_APPEND(facts->cleaner_remark, "; and %s", report->detail);
    else
        facts->cleaning = CLEANING_SCRUB;
}
