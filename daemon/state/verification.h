/* What canaries have shown of a GPU's cleaning. */
#pragma once

#include "common/probe/machine.h"
#include "daemon/host/gpu/marks.h"
#include "daemon/policy/model.h"
#include "proto/scrub_command.h"

/* These numbers are stored. */
enum verdict {
    VERDICT_NONE,
    VERDICT_VERIFIED,
    VERDICT_INCONCLUSIVE, /* the control found too little, or the canary could not run */
    VERDICT_SURVIVED,
    VERDICT_NO_SCRUB, /* the scrub shader cannot do its work here */
};

/* Stored with a verdict. It goes up when the canary or the scrub reaches further than before. */
enum {
    CANARY_VERSION = 2
};

struct finding {
    enum verdict verdict;
    char detail[REASON_SIZE * 2 / 3];
    struct scrub_counts control;
    struct marks_found marks_control;
};

/* What the kernel does with VRAM that it hands out. These numbers are stored. */
enum allocation {
    ALLOCATION_UNKNOWN,
    ALLOCATION_CLEARS,
    ALLOCATION_LEAKS,
};

/* Whether KFD can give a process another's buffer for its own. These numbers are stored. */
enum handles {
    HANDLES_UNKNOWN,
    HANDLES_SAFE,
    HANDLES_FAULTY,
};

/* One for all of a GPU's partitions, which share their firmware. */
struct proof {
    char subject[160]; /* the device, firmware and kernel that it holds for */
    struct finding finding;
    uint64_t runs;
    uint64_t verified_at; /* since 1970, or 0 */
    bool stale;           /* the firmware has started afresh since the last canary */
    bool switch_cleans;   /* a canary has died at enforce_isolation's switch between processes */
    enum allocation allocation;
    enum handles handles;
};

struct gpu_slot;
struct station;

/* Drops a proof of anything but this GPU as it is now. */
void proof_check_subject(struct proof *proof, const struct gpu *gpu);

/* The level, the remark and what is unproven, by the machine and the proof. */
void proof_fill_facts(const struct gpu_slot *slot, struct device_facts *facts);

struct proof *proof_of(const struct station *station);

/* A canary has survived the kernel's cleaner, and none has died on this device since. */
bool station_is_doubted(const struct station *station);

/* Whether the device's next clean has a canary around it. */
bool station_needs_canary(const struct station *station);

/* Why the GPU has no verdict, as far as that is known without trying; or "". */
const char *station_why_unverified(const struct station *station);

void station_take_finding(struct station *station, const struct finding *finding);
void station_take_switch_finding(struct station *station, const struct finding *finding);
void station_take_allocation(struct station *station, enum allocation allocation);
void station_take_handles(struct station *station, enum handles handles);

/* After a resume, the GPU's next clean has a canary. After a reset, so does its next sharing. */
void station_outdate_proof(struct station *station, bool was_reset);
