#include "daemon/policy/model/lease_kind.h"

#include <assert.h>

static const struct lease_kind_info kinds[LEASE_KINDS] = {
    [LEASE_JOB] = {"job", SUBJECT_OWN_CGROUP, LIFETIME_PROCESS, KILL_CGROUP, .limited = true, .moves_client = true},
    [LEASE_PROCESS] = {"process", SUBJECT_OWN_CGROUP, LIFETIME_PROCESS, KILL_HOLDERS, .limited = true,
                       .moves_client = true},
    [LEASE_BROKERED] = {"brokered", SUBJECT_OWN_CGROUP, LIFETIME_PROCESS, KILL_WORKER, .limited = true,
                        .brokered = true},
    [LEASE_RESERVATION] = {"reservation", SUBJECT_TENANT, LIFETIME_RELEASE, KILL_HOLDERS, .limited = true,
                           .default_duration = true, .adopts = true},
    [LEASE_LOGIN] = {"login", SUBJECT_TENANT, LIFETIME_LOGIN, KILL_HOLDERS, .limited = true, .asked_by_root = true},
    [LEASE_SERVICE] = {"service", SUBJECT_TENANT, LIFETIME_CONFIG, KILL_HOLDERS, .limited = true, .configured = true},
    [LEASE_BATCH] = {"batch", SUBJECT_EXTERNAL_CGROUP, LIFETIME_CGROUP, KILL_HOLDERS, .scheduled = true,
                     .asked_by_root = true},
    [LEASE_CONTAINER] = {"container", SUBJECT_EXTERNAL_CGROUP, LIFETIME_PROCESS, KILL_HOLDERS, .limited = true,
                         .pod = true},
    [LEASE_POD] = {"pod", SUBJECT_EXTERNAL_CGROUP, LIFETIME_CGROUP, KILL_HOLDERS, .scheduled = true,
                   .kubernetes = true},
    [LEASE_VM] = {"vm", SUBJECT_NOBODY, LIFETIME_PROCESS, KILL_HOLDERS, .passthrough = true},
};

const struct lease_kind_info *lease_kind_info(enum lease_kind kind)
{
    assert((unsigned)kind < LEASE_KINDS);
    return &kinds[kind];
}
