#include "daemon/state/verification.h"

#include "daemon/loop/log.h"
#include "daemon/state/device.h"

#include <string.h>
#include <sys/utsname.h>

void proof_check_subject(struct proof *proof, const struct gpu *gpu)
{
    struct proof fresh = {.runs = proof->runs};
    struct utsname system = {0};

    uname(&system);
    TEXT_FORMAT(fresh.subject, "device %04x, firmware", gpu->device_id);
    for (size_t i = 0; i < FIRMWARE_COUNT; i++)
        TEXT_APPEND(fresh.subject, " %u", gpu->firmware[i]);
    TEXT_APPEND(fresh.subject, ", %s cleaner, Linux %s", gpu->cleaner_works ? "with" : "no", system.release);
    if (gpu->usable && strcmp(proof->subject, fresh.subject) != 0)
        *proof = fresh;
}

static bool is_damning(enum verdict verdict)
{
    return verdict == VERDICT_SURVIVED || verdict == VERDICT_NO_SCRUB;
}

void proof_fill_facts(const struct gpu_slot *slot, struct device_facts *facts)
{
    const struct gpu *gpu = slot->gpu;
    const struct finding *finding = &slot->proof.finding;

    facts->cleaning = gpu->cleaner_works ? CLEANING_FIRMWARE : CLEANING_NONE;
    facts->vram_uncleared = slot->proof.allocation != ALLOCATION_CLEARS;
    facts->handles_unsafe = slot->proof.handles != HANDLES_SAFE;
    facts->switch_unproven = !slot->proof.switch_cleans && facts->verify != VERIFY_OFF;
    TEXT_FORMAT(facts->cleaner_remark, "%s", gpu->cleaner_remark);
    if (gpu->cleaner_works || !gpu->usable)
        return;
    if (!gpu->has_shaders)
        TEXT_APPEND(facts->cleaner_remark, "; and %s", gpu->shaders_remark);
    else if (is_damning(finding->verdict))
        TEXT_APPEND(facts->cleaner_remark, "; and %s", finding->detail);
    else
        facts->cleaning = CLEANING_SCRUB;
}

struct proof *proof_of(const struct station *station)
{
    return &station_gpu(station)->proof;
}

bool station_is_doubted(const struct station *station)
{
    return station->device->facts.cleaning == CLEANING_FIRMWARE &&
           (station->device->canary_failed || proof_of(station)->finding.verdict == VERDICT_SURVIVED);
}

static bool rules_allow_cleaning(const struct station *station)
{
    const struct policy_device *device = station->device;

    return (device->facts.clean != CLEAN_OFF || device->clean_ordered) &&
           (device->facts.clean != CLEAN_FIRMWARE || device->facts.cleaning == CLEANING_FIRMWARE);
}

bool station_needs_canary(const struct station *station)
{
    const struct device_facts *facts = &station->device->facts;
    const struct gpu *gpu = station_gpu(station)->gpu;
    enum verdict verdict = proof_of(station)->finding.verdict;

    if (!gpu || !gpu->has_shaders || station->server->options.root[0] || !rules_allow_cleaning(station))
        return false;
    if (station->canary_ordered || station_is_doubted(station))
        return true;
    if (facts->cleaning == CLEANING_NONE)
        return false;
    return facts->verify == VERIFY_ALWAYS ||
           (facts->verify == VERIFY_FIRST && (verdict == VERDICT_NONE || proof_of(station)->stale));
}

const char *station_why_unverified(const struct station *station)
{
    const struct policy_device *device = station->device;
    const struct gpu *gpu = station_gpu(station)->gpu;

    if (!gpu || !gpu->usable || device->facts.mode == MODE_IGNORE)
        return "";
    if (!gpu->has_shaders)
        return gpu->shaders_remark;
    if (!rules_allow_cleaning(station))
        return device->facts.clean == CLEAN_OFF ? "it has Clean=off" : "Clean=firmware does not use the scrub";
    if (device->facts.verify == VERIFY_OFF)
        return "it has Verify=off";
    if (!device_is_fenced(&station->server->policy, device))
        return "anyone may use it, so a canary runs only at a clean during which nobody has it open";
    return "";
}

/* The partitions that are idle were cleaned by the same cleaner, so each must now prove its own. */
static void spread(struct station *station, bool casts_doubt)
{
    struct server *server = station->server;
    unsigned first = gpu_slot_of(device_slot(&server->policy, station->device)) * PARTITIONS_PER_GPU;

    for (unsigned slot = first; slot < first + PARTITIONS_PER_GPU; slot++) {
        struct station *sibling = server->stations[slot];
        if (!sibling)
            continue;
        struct device_facts facts = sibling->device->facts;
        sibling->device->canary_failed |= casts_doubt;
        if (facts.usable && station_gpu(station)->gpu)
            proof_fill_facts(station_gpu(station), &facts);
        policy_set_cleaning(&server->policy, sibling->device, facts.cleaning, facts.cleaner_remark);
        policy_set_proofs(&server->policy, sibling->device, facts.vram_uncleared, facts.switch_unproven);
        policy_set_handles(&server->policy, sibling->device, facts.handles_unsafe);
        if (casts_doubt && sibling != station)
            policy_device_reset(&server->policy, sibling->device);
    }
}

void station_take_finding(struct station *station, const struct finding *finding)
{
    static const char *const outcomes[] = {[VERDICT_NONE] = "is not verified",
                                           [VERDICT_VERIFIED] = "is verified",
                                           [VERDICT_INCONCLUSIVE] = "could not be verified",
                                           [VERDICT_SURVIVED] = "does not work",
                                           [VERDICT_NO_SCRUB] = "does not work"};
    struct proof *proof = proof_of(station);
    enum verdict before = proof->finding.verdict;
    bool casts_doubt = finding->verdict == VERDICT_SURVIVED && station->device->facts.cleaning == CLEANING_FIRMWARE &&
                       !station->device->canary_failed;

    log_message(is_damning(finding->verdict) ? LOG_ERR : LOG_INFO, "the cleaning of GPU %s %s: %s",
                station->device->facts.id, outcomes[finding->verdict], finding->detail);
    if (finding->verdict == VERDICT_VERIFIED) {
        station->device->canary_failed = false;
        proof->verified_at = wall_time(station->server->policy.now);
    }
    /* Only a canary that dies undoes one that lived, and one that did not run undoes nothing. */
    if ((finding->verdict == VERDICT_NONE && before != VERDICT_NONE) ||
        (finding->verdict == VERDICT_INCONCLUSIVE && before == VERDICT_SURVIVED))
        return;
    proof->finding = *finding;
    proof->stale = false;
    proof->switch_cleans &= !is_damning(finding->verdict);
    proof->runs += finding->verdict != VERDICT_NONE;
    spread(station, casts_doubt);
}

void station_take_switch_finding(struct station *station, const struct finding *finding)
{
    bool cleans = finding->verdict == VERDICT_VERIFIED;

    log_message(cleans ? LOG_INFO : LOG_ERR, "different users may%s share GPU %s under the kernel's isolation: %s",
                cleans ? "" : " not", station->device->facts.id, finding->detail);
    proof_of(station)->switch_cleans = cleans;
    spread(station, false);
}

void station_take_allocation(struct station *station, enum allocation allocation)
{
    if (allocation == ALLOCATION_UNKNOWN || allocation == proof_of(station)->allocation)
        return;
    if (allocation == ALLOCATION_LEAKS)
        log_message(LOG_WARNING, "GPU %s changes hands only when all of its VRAM can be wiped: " VRAM_UNCLEARED_REASON,
                    station->device->facts.id);
    proof_of(station)->allocation = allocation;
    spread(station, false);
}

void station_take_handles(struct station *station, enum handles handles)
{
    const struct device_facts *facts = &station->device->facts;

    if (handles == HANDLES_UNKNOWN || handles == proof_of(station)->handles)
        return;
    if (handles == HANDLES_FAULTY)
        log_message(LOG_WARNING,
                    "this kernel's driver lets a process on GPU %s take the buffers of the GPU's other partitions, %s",
                    facts->id,
                    facts->handles_ignored ? "and IgnoreGEMHandleFault=yes puts different users there all the same"
                                           : "so different users have them at once only through brokered leases");
    proof_of(station)->handles = handles;
    spread(station, false);
}

void station_outdate_proof(struct station *station, bool was_reset)
{
    struct proof *proof = proof_of(station);

    if (proof->stale && !(was_reset && proof->switch_cleans))
        return;
    proof->stale = true;
    proof->switch_cleans &= !was_reset;
    spread(station, false);
}
