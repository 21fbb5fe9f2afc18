/* The settings of the configuration file, and the questions that the daemon asks of them. They are plain data without
 * pointers, so that a task can hand them back. */
#pragma once

#include "common/probe/partition_modes.h"
#include "daemon/config/names.h"
#include "daemon/policy/model/rules.h"

#include <stdio.h>
#include <sys/types.h>

#define CONFIG_DEFAULT_PATH "/etc/gpuvalet/gpuvalet.conf"
#define RUNTIME_DEFAULT_DIRECTORY "/run/gpuvalet"

enum {
    CONFIG_LIMITS_MAX = 128,
    UNIT_NAME_SIZE = 112
};

/* What the directory service has yet to say of a user. A section that might be theirs then limits them. */
enum doubt {
    DOUBT_USER = 1,        /* they may be a user whose name does not resolve */
    DOUBT_GROUP_NAMES = 2, /* they may be in a group whose name does not */
    DOUBT_GROUPS = 4,      /* they may be in any group */
};

struct credentials {
    uid_t uid;
    size_t group_count;
    const gid_t *groups; /* the primary one too */
    uid_t owner;         /* of a subordinate uid, else 0 */
    bool chose_groups;   /* a user namespace lets it drop some */
    bool contained;      /* it learns nothing of other tenants */
    bool stranger;       /* in a container of root's, where the uid does not say who it is */
};

/* Indices into the configuration's names: sorted, without repeats. */
struct name_list {
    size_t count;
    uint32_t indices[CONFIG_LIST_MAX];
};

/* Who may open GPUs without a lease. */
struct exempt {
    struct name_list users;
    size_t unit_count;
    char units[CONFIG_LIST_MAX][UNIT_NAME_SIZE]; /* or cgroups' paths, which begin with a slash */
};

/* One GPU's settings, with the defaults filled in. */
struct gpu_settings {
    enum gpu_mode mode;
    enum clean_rule clean;
    enum isolation_rule isolation;
    struct partition_mode partition;
    enum verify_rule verify;
    bool scheduler;
    enum slicing_rule slicing;
    char service[UNIT_NAME_SIZE]; /* a unit, a cgroup's path, or "" for none */
};

struct user_limits {
    uint32_t max_gpus;        /* UINT32_MAX for no limit */
    uint64_t max_duration_ms; /* DURATION_FOREVER for no limit */
    uint32_t weight;
};

/* A value that its section does not set. */
#define CONFIG_UNSET (-1)
#define CONFIG_UNSET_COUNT (UINT32_MAX - 1)
#define CONFIG_UNSET_DURATION (UINT64_MAX - 1)
#define CONFIG_UNSET_LIMITS ((struct user_limits){CONFIG_UNSET_COUNT, CONFIG_UNSET_DURATION, CONFIG_UNSET_COUNT})

struct gpu_section {
    char pci[PCI_ADDRESS_SIZE];
    int mode;
    int clean;
    int isolation;
    struct partition_mode partition;
    int verify;
    int scheduler;
    int slicing;
    char service[UNIT_NAME_SIZE];
    struct name_list users; /* everybody, while both are empty */
    struct name_list groups;
};

struct limits_section {
    uint32_t name;
    struct user_limits limits;
};

enum {
    CONFIG_PATH_SIZE = 256
};

struct config {
    bool enforce;                  /* Enforce=yes */
    struct exempt exempt;          /* Exempt=root */
    uint64_t kill_grace_ms;        /* KillGrace=10s */
    uint64_t holder_timeout_ms;    /* HolderTimeout=2min */
    uint64_t clean_timeout_ms;     /* CleanTimeout=30s */
    uint64_t reserve_ms;           /* ReserveFor=8h */
    uint32_t max_retired_pages;    /* MaxRetiredPages=128 */
    uint32_t max_bookings;         /* MaxBookings=10 */
    uint64_t book_ahead_ms;        /* BookAhead=30d */
    uint64_t booking_lapse_ms;     /* BookingLapse=30min */
    uint64_t warn_ms;              /* WarnBefore=10min */
    uint64_t reclaim_idle_ms;      /* ReclaimIdle=forever */
    uint64_t history_bytes;        /* HistorySize=1G */
    uint32_t connections_per_user; /* MaxConnections=1024 */
    uint32_t requests_per_user;    /* MaxRequests=512: leases, waiting or not */
    uint32_t jobs_per_user;        /* MaxJobs=5000: detached jobs that are unfinished, and as many finished ones */
    uint64_t brokered_vram;        /* MaxBrokeredVRAM=auto, which is 0 */
    uint64_t brokered_host_memory; /* MaxBrokeredHostMemory=auto */
    uint32_t brokered_queues;      /* MaxBrokeredQueues=8 */
    bool ignore_unbind_fault;      /* IgnoreUnbindFault=no */
    bool ignore_handle_fault;      /* IgnoreGEMHandleFault=no */
    bool direct_doorbells;         /* DirectDoorbells=yes */
    uint64_t slice_ms;             /* SliceLength=4s */
    uint64_t slice_grace_ms;       /* SliceGrace=20s */

    char notify_command[CONFIG_PATH_SIZE]; /* NotifyCommand= */

    /* Read these through the functions below. */
    int clean;
    int isolation;
    int verify;
    int scheduler;
    int slicing;
    struct name_list admin_groups;
    struct user_limits limits;
    size_t gpu_count;
    struct gpu_section gpus[GPU_MAX];
    size_t limits_count;
    struct limits_section limits_sections[CONFIG_LIMITS_MAX];
    struct config_names names;
};

void config_defaults(struct config *config);

void config_gpu_settings(const struct config *config, const char *pci, bool open_by_default,
                         struct gpu_settings *settings);
bool config_is_admin(const struct config *config, const struct credentials *who);
bool config_allows_gpu(const struct config *config, const struct credentials *who, const char *pci);
struct user_limits config_user_limits(const struct config *config, const struct credentials *who, unsigned doubts);
bool config_limits_groups(const struct config *config);

/* Returns how many of the users in Exempt= have a uid. 0 stands for root outside any container. */
size_t config_exempt_users(const struct config *config, uid_t uids[CONFIG_LIST_MAX]);

/* Copies the groups with those first that a limit or a GPU names, as a lease's record has room for only so many. */
void config_copy_groups(const struct config *config, const struct credentials *who, gid_t *copy);

/* The address of the index-th [GPU] section, or NULL past the last. */
const char *config_gpu_section(const struct config *config, size_t index);
