#include "client/ipc/words.h"

#define WORD(words, value) word(words, sizeof(words) / sizeof((words)[0]), (size_t)(value))

static const char *word(const char *const *words, size_t count, size_t value)
{
    return value < count && words[value] ? words[value] : "unknown";
}

const char *device_mode_word(Wire__Unit__Mode mode)
{
    static const char *const words[] = {
        [WIRE__UNIT__MODE__MANAGED] = "managed",
        [WIRE__UNIT__MODE__OPEN] = "open",
        [WIRE__UNIT__MODE__IGNORE] = "ignore",
    };

    return WORD(words, mode);
}

const char *device_state_word(Wire__Unit__State state)
{
    static const char *const words[] = {
        [WIRE__UNIT__STATE__READY] = "ready",
        [WIRE__UNIT__STATE__LEASED] = "leased",
        [WIRE__UNIT__STATE__DRAINING] = "draining",
        [WIRE__UNIT__STATE__CLEANING] = "cleaning",
        [WIRE__UNIT__STATE__QUARANTINED] = "quarantined",
        [WIRE__UNIT__STATE__OCCUPIED] = "occupied",
        [WIRE__UNIT__STATE__OFFLINE] = "offline",
    };

    return WORD(words, state);
}

const char *device_cleaning_word(Wire__Unit__Cleaning cleaning)
{
    static const char *const words[] = {
        [WIRE__UNIT__CLEANING__NONE] = "none",
        [WIRE__UNIT__CLEANING__SCRUB] = "scrub",
        [WIRE__UNIT__CLEANING__FIRMWARE] = "firmware",
    };

    return WORD(words, cleaning);
}

const char *device_verification_word(const Wire__Unit *device)
{
    static const char *const words[] = {
        [WIRE__CANARY__VERDICT__UNVERIFIED] = "unverified",
        [WIRE__CANARY__VERDICT__VERIFIED] = "verified",
        [WIRE__CANARY__VERDICT__INCONCLUSIVE] = "inconclusive",
        [WIRE__CANARY__VERDICT__FAILED] = "failed",
    };
    Wire__Canary__Verdict verdict = device->canary ? device->canary->verdict : WIRE__CANARY__VERDICT__UNVERIFIED;

    return WORD(words, verdict);
}

const char *device_isolation_word(Wire__Unit__Isolation isolation)
{
    static const char *const words[] = {
        [WIRE__UNIT__ISOLATION__UNSUPPORTED] = "unsupported",
        [WIRE__UNIT__ISOLATION__OFF] = "off",
        [WIRE__UNIT__ISOLATION__ON] = "on",
    };

    return WORD(words, isolation);
}

const char *device_slicing_word(Wire__Unit__Slicing slicing)
{
    static const char *const words[] = {
        [WIRE__UNIT__SLICING__UNSLICED] = "off",
        [WIRE__UNIT__SLICING__SOLID] = "solid",
        [WIRE__UNIT__SLICING__LIQUID] = "liquid",
    };

    return WORD(words, slicing);
}

const char *isolation_rule_word(Wire__IsolationRule rule)
{
    static const char *const words[] = {
        [WIRE__ISOLATION_RULE__ISOLATION_AUTO] = "auto",
        [WIRE__ISOLATION_RULE__ISOLATION_ON] = "on",
        [WIRE__ISOLATION_RULE__ISOLATION_OFF] = "off",
    };

    return WORD(words, rule);
}

const char *power_level_word(Wire__PowerLevel level)
{
    static const char *const words[] = {
        [WIRE__POWER_LEVEL__POWER_NONE] = "none",         [WIRE__POWER_LEVEL__POWER_STANDARD] = "standard",
        [WIRE__POWER_LEVEL__POWER_MIN_SCLK] = "min_sclk", [WIRE__POWER_LEVEL__POWER_MIN_MCLK] = "min_mclk",
        [WIRE__POWER_LEVEL__POWER_PEAK] = "peak",
    };

    return WORD(words, level);
}

const char *lease_kind_word(Wire__LeaseKind kind)
{
    static const char *const words[] = {
        [WIRE__LEASE_KIND__KIND_JOB] = "job",           [WIRE__LEASE_KIND__KIND_PROCESS] = "process",
        [WIRE__LEASE_KIND__KIND_BROKERED] = "brokered", [WIRE__LEASE_KIND__KIND_RESERVATION] = "reservation",
        [WIRE__LEASE_KIND__KIND_LOGIN] = "login",       [WIRE__LEASE_KIND__KIND_SERVICE] = "service",
        [WIRE__LEASE_KIND__KIND_BATCH] = "batch",       [WIRE__LEASE_KIND__KIND_CONTAINER] = "container",
        [WIRE__LEASE_KIND__KIND_POD] = "pod",           [WIRE__LEASE_KIND__KIND_VM] = "vm",
    };

    return WORD(words, kind);
}

const char *lease_state_word(Wire__Lease__State state)
{
    static const char *const words[] = {
        [WIRE__LEASE__STATE__WAITING] = "waiting",
        [WIRE__LEASE__STATE__PREPARING] = "preparing",
        [WIRE__LEASE__STATE__ACTIVE] = "active",
        [WIRE__LEASE__STATE__ENDED] = "ended",
    };

    return WORD(words, state);
}

const char *lease_cause_word(Wire__Lease__Cause cause)
{
    static const char *const words[] = {
        [WIRE__LEASE__CAUSE__EXITED] = "exited",           [WIRE__LEASE__CAUSE__RELEASED] = "released",
        [WIRE__LEASE__CAUSE__EXPIRED] = "expired",         [WIRE__LEASE__CAUSE__REVOKED] = "revoked",
        [WIRE__LEASE__CAUSE__RECLAIMED] = "reclaimed",     [WIRE__LEASE__CAUSE__GPU_LOST] = "gpu_lost",
        [WIRE__LEASE__CAUSE__WORKER_LOST] = "worker_lost", [WIRE__LEASE__CAUSE__REFUSED] = "refused",
        [WIRE__LEASE__CAUSE__LOGGED_OUT] = "logged_out",
    };

    return WORD(words, cause);
}
