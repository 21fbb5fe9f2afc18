#include "client/cli/doctor/health.h"

#include "client/output/describe.h"
#include "common/probe/memory_health.h"

#include <inttypes.h>

static Wire__Health read_without_daemon(const char *root, const struct gpu *gpu)
{
    Wire__Health health = WIRE__HEALTH__INIT;
    struct memory_health counts;

    memory_health_read_if_awake(root, gpu, &counts);
    health.has_uncorrectable = health.has_deferred = health.has_correctable = counts.errors == COUNT_KNOWN;
    health.uncorrectable = counts.uncorrectable;
    health.deferred = counts.deferred;
    health.correctable = counts.correctable;
    health.has_retired_pages = counts.pages == COUNT_KNOWN;
    health.retired_pages = counts.retired_pages;
    health.failure = memory_health_is_unreadable(&counts) ? (char *)format("%s", counts.failure) : NULL;
    return health;
}

static void check_counts(struct findings *findings, const Wire__Health *health, const char *number)
{
    const char *text = describe_health(health);

    if (health->drained)
        finding_add(findings, "health", SEVERITY_PROBLEM, text,
                    format("`journalctl -k -g amdgpu` has the driver's account; replace the GPU, or accept it as it is "
                           "with `sudo gpuvalet resume %s`",
                           number));
    else if (health->failure)
        finding_add(findings, "health", SEVERITY_WARNING, text,
                    "that is normal during a reset; if it lasts, `journalctl -k -g amdgpu` may say why");
    else if (!health->has_uncorrectable && !health->has_retired_pages)
        finding_add(findings, "health", SEVERITY_UNKNOWN, text, "ask again while the GPU is in use");
    else if (health->uncorrectable || health->deferred ||
             (health->has_max_retired_pages && health->retired_pages > health->max_retired_pages))
        finding_add(findings, "health", SEVERITY_WARNING, text,
                    "replace the GPU if the counts go on rising; the daemon drains it each time that they do");
    else if (!health->has_retired_pages)
        finding_add(findings, "health", SEVERITY_WARNING, text,
                    "that is normal for a virtual function or an APU; elsewhere, check that amdgpu.bad_page_threshold "
                    "is not 0, and see `journalctl -k -g EEPROM`");
    else
        finding_add(findings, "health", SEVERITY_OK, text, NULL);
}

void examine_health(struct examination *examination, uint32_t index, const Wire__Unit *device)
{
    const struct gpu *gpu = &examination->machine.gpus[index];
    struct findings *findings = &examination->gpus[index];

    if (gpu->serial[0])
        finding_add(findings, "serial", SEVERITY_OK, gpu->serial, NULL);
    if (device && device->health) {
        check_counts(findings, device->health, format("%" PRIu32, index));
    } else if (gpu_has_memory_health(gpu)) {
        Wire__Health health = read_without_daemon(examination->root, gpu);
        check_counts(findings, &health, format("%" PRIu32, index));
    } else {
        finding_add(findings, "health", SEVERITY_NOTE, "the driver counts no memory errors for it, so none drains it",
                    "if it has ECC memory, check that ECC is on and that amdgpu.ras_enable is not 0");
    }
}
