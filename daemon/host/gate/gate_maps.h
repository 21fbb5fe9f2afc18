/* What the gate's program and its loader share. The maps outlive an upgrade of the daemon: a change of layout needs a
 * new name for the map. */
#pragma once

#include <linux/types.h>

enum {
    GATE_UNIT_NAME_SIZE = 112,
    GATE_DEPTH_MAX = 48,
    GATE_PATH_DEPTH_MAX = 8,
    GATE_MARKS_PER_USER = 4096
};

struct gate_settings {
    __u32 kfd_major; /* 0 without KFD */
    __u32 kfd_minor;
    __u32 kfd_for_all; /* some GPU needs no lease */
    __u32 host_root_exempt;
};

enum gate_node_kind {
    GATE_MANAGED_RENDER,
    GATE_MANAGED_CARD,
    GATE_UNFENCED
};

/* By DRM minor. */
struct gate_node {
    __u64 exempt_opens;
    __u32 kind;
    __u32 reserved;
};

enum gate_subject_kind {
    GATE_CGROUP,
    GATE_USER,
    GATE_UNIT /* by its name, or any cgroup by its path from the root, which begins with a slash */
};

/* A rule gives its subject a permission: a DRM minor, or one of these. */
#define GATE_RULE_KFD 0xffffff00U
#define GATE_RULE_EXEMPT 0xffffff01U
#define GATE_RULE_CONFINED 0xffffff02U     /* inside this cgroup, only its own rules count */
#define GATE_RULE_HELPER 0xffffff03U       /* the daemon's child processes: everything opens, unrecorded */
#define GATE_RULE_EXEMPT_BELOW 0xffffff04U /* at and below this cgroup, every process is exempt */

/* The key of the map of rules. The value is a stamp by which gate_end_update finds the rules that are no longer
 * wanted. */
struct gate_rule {
    __u32 permission;
    __u32 kind;
    __u64 id;                       /* of a cgroup or a user */
    char unit[GATE_UNIT_NAME_SIZE]; /* by name, as a unit's cgroup is new at each start */
};

/* By pid: the job of a process, as job_marks.h explains. A mark counts while its job has GATE_RULE_CONFINED. */
struct gate_mark {
    __u64 job;         /* the id of its cgroup; 0 once the job has ended */
    __u64 outer;       /* likewise of the job from which that one was started, or 0 */
    __u64 start_ticks; /* as in /proc/PID/stat, so that a later process with the pid has no mark */
    __u16 first;       /* its exit status is the job's */
    __u16 counted;     /* towards GATE_MARKS_PER_USER; only the gate's programs may drop such a mark */
    __u32 user;        /* whose job it is */
};

enum gate_refusal_cause {
    GATE_NO_LEASE,
    GATE_ROOT_IN_CONTAINER,
    GATE_CARD_NODE,
    GATE_OUTSIDE_LEASE,
    GATE_TOO_DEEP
};

struct gate_refusal_key {
    __u32 uid;
    __u32 cause;
};

struct gate_refusal {
    __u64 time_ns; /* CLOCK_BOOTTIME */
    __u64 count;
    __u32 pid;
    __u32 minor; /* or GATE_RULE_KFD */
    char command[16];
};
