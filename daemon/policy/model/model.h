/* The policy's data: requests, leases, devices and waitlists. The caller may read all of it. The caller writes only
 * a lease's id and request, and the stored fields of a lease or a device before restoring it; every other change is
 * an event of policy.h. Times are milliseconds on the caller's clock. The numbers of these enums are stored: add to
 * them only at the end. */
#pragma once

#include "common/base/gfx_target.h"
#include "daemon/policy/model/device_set.h"
#include "daemon/policy/model/histogram.h"
#include "daemon/policy/model/lease_kind.h"
#include "daemon/policy/model/rules.h"

#include <sys/queue.h>

#define NEVER UINT64_MAX
#define NO_TENANT UINT64_MAX

/* What a container is told in place of a name, and of a reason that may hold one. */
#define ANOTHER_TENANT "another tenant"
#define HIDDEN_REASON "`gpuvalet status` on the host says why"

#define KFD_LOCKED_REASON                                                                                         \
    "the driver refuses every open of /dev/kfd, as it can after any GPU's unbind or failed reset. An admin must " \
    "reboot, or end all use of the GPUs and run `modprobe -r amdgpu && modprobe amdgpu`"

#define VRAM_UNCLEARED_REASON \
    "this kernel is not known to clear the VRAM that it hands out, as Linux does from 6.12.90 on"

#define HANDLES_UNSAFE_REASON \
    "this kernel's driver is not known to keep one partition's processes from taking another's buffers"

enum {
    REASON_SIZE = 480,
    TENANT_NAME_SIZE = 112,
    SHARING_WORKERS_MAX = 16, /* of one user on one device: KFD has doorbells for 255 processes */
    SHARING_TENANTS_MAX = 12  /* on one device: with a scrub, as many as an MI300X has address spaces for */
};

/* Whoever must not see another's data: a user, or a system service. */
struct tenant {
    uint64_t id; /* a uid, or a larger number for a service */
    char name[TENANT_NAME_SIZE];
    uint32_t owner; /* the user that the tenant counts as, such as a subordinate uid's owner; 0 for itself */
};

/* The owner of root's containers, which are strangers to the host's root and to each other. */
#define CONTAINED_ROOT ((uint32_t)-2)

/* Stands for the owner of a Kubernetes pod, which is no user's. The tenant's name is then "namespace/pod". */
#define POD_OWNER ((uint32_t)-3)

static inline uint64_t tenant_user(const struct tenant *tenant)
{
    return tenant->owner && tenant->owner != CONTAINED_ROOT && tenant->owner != POD_OWNER ? tenant->owner : tenant->id;
}

enum lease_state {
    LEASE_WAITING,
    LEASE_ADMITTING, /* the lease has its devices, which are being checked and set up */
    LEASE_ACTIVE,
    LEASE_ENDING, /* the gate is closed and its processes are being ended */
    LEASE_GONE,
};

enum end_cause {
    END_EXITED,
    END_RELEASED,
    END_EXPIRED,
    END_REVOKED,
    END_RECLAIMED,
    END_GPU_LOST,
    END_WORKER_LOST,
    END_REFUSED,
    END_LOGGED_OUT,
};

enum refusal_kind {
    REFUSED_UNAVAILABLE,
    REFUSED_BUSY,
    REFUSED_DENIED
};

struct refusal {
    enum refusal_kind kind;
    char text[REASON_SIZE];
};

/* The caller fills this in before policy_request. */
struct request {
    enum lease_kind kind;
    struct tenant tenant;
    uint64_t owner; /* whose turn and limits it uses: usually the tenant's id */
    unsigned count; /* of devices, when none is named */
    struct device_set named;
    uint64_t min_vram_bytes;
    char target[GFX_TARGET_SIZE]; /* or "" for any */
    bool shared_memory;
    bool shared; /* other shared leases may have its devices meanwhile */
    uint64_t give_up_at;
    bool impatient;    /* waits for a hand-over under way, but for no other tenant */
    uint64_t duration; /* or NEVER */
    int power_level;   /* 0 for none; the policy only compares other values */
    uint64_t ends_at;  /* the latest expiry, however late it begins; 0 for none */
    bool booked;       /* a reservation from starts_at until ends_at: see booking.h */
    uint64_t starts_at;
    bool movable;          /* the policy has chosen the booking's named devices, and may choose others */
    uint64_t allowed_gpus; /* a bit for each GPU slot */
    unsigned max_devices;  /* for all of the tenant's leases together */
    uint64_t max_duration;
    bool limits_unsure; /* the three limits above may yet widen, so they end no wait */
    bool contained;     /* the tenant is told nothing of other tenants */
    uint64_t parent_id; /* the lease of the job that asks, or 0 */
    bool stoppable;     /* a process waits for the grant, and a signal can stop that process */
    unsigned weight;    /* its tenant's part of a sliced device's time; not 0 */
};

static inline const struct lease_kind_info *request_kind(const struct request *request)
{
    return lease_kind_info(request->kind);
}

/* A lease's part in time slicing. */
struct timeslice {
    bool sliced;
    bool may_run;        /* the last command to its worker */
    bool may_be_running; /* until the worker has obeyed a command to stop */
    bool busy;
    uint64_t charge;
    uint64_t ran_at;
};

/* The terms on which a lease has devices that are held for an earlier request. */
struct backfill {
    uint64_t ends_by; /* its latest expiry; 0 for a lease that borrows nothing */
    uint64_t lender_id;
};

/* Finding out whether a waiting lease's client is stopped. */
struct client_check {
    bool under_way;
    uint64_t seen_at;
    uint64_t due_at; /* or 0 */
};

/* A lease's part in bookings. */
struct booking {
    uint64_t due_at;      /* a pending booking's next deadline */
    bool taken_up;        /* an active booking has been used */
    bool lapsing;         /* its time to be used is over, and a last check is under way */
    uint64_t cut_by;      /* the booking that this lease was told of, and that may cut it short; or 0 */
    uint64_t full_expiry; /* without that booking */
};

struct policy_lease {
    uint64_t id;
    struct request request;
    enum lease_state state;
    struct device_set devices;
    uint64_t outer_id; /* the reservation whose devices it uses, or 0 */
    uint64_t since;    /* the time of the request, then of the grant */
    uint64_t expires_at;
    bool was_active;
    bool expiry_warned;
    bool adopts;             /* its tenant was on its devices already: see adoption.h */
    bool vm_started;         /* its VM runs, so no unbind is still to come */
    bool closing;            /* a login lease after the last logout: it ends once nothing has it open */
    uint64_t idle_since;     /* NEVER while its devices run work */
    uint64_t reclaim_at;     /* NEVER until the tenant has been warned */
    int power_level;         /* held, or being taken */
    bool power_lapsed;       /* the GPU may have lost the level, which is not yet being set again */
    bool relocking;          /* the level is being set again */
    bool unlock_due;         /* the tenant dropped the lock while `relocking` */
    unsigned position;       /* in the host's line or its reservation's, from 1; see policy_number_waitlists */
    unsigned index;          /* among all waiting leases, from 0; likewise */
    bool inside;             /* it waits inside its tenant's reservation */
    bool stopped;            /* its client is, so it is passed over */
    uint64_t promotion;      /* 0 unless an admin has moved it to the front; the highest goes first */
    bool told_wanted;        /* its tenant has been told that somebody waits */
    uint64_t tell_wanted_at; /* or 0 */
    struct backfill backfill;
    struct booking booking;
    struct client_check client_check;
    bool stalled; /* waits for a device that needs an admin; `ending.text` says which */
    enum end_cause cause;
    struct refusal ending; /* the text for any cause, the kind for END_REFUSED */
    struct timeslice timeslice;

    bool operation_under_way;
    uint32_t due_actions;
    struct waitlist *waitlist;
    TAILQ_ENTRY(policy_lease) link; /* in its waitlist, or among the bookings or the granted */
    TAILQ_ENTRY(policy_lease) due_link;
};
TAILQ_HEAD(lease_list, policy_lease);

enum cleaning_level {
    CLEANING_NONE,
    CLEANING_SCRUB, /* LDS and vector registers */
    CLEANING_FIRMWARE,
};

/* What the machine and the configuration say of a device. */
struct device_facts {
    char id[8];
    char target[GFX_TARGET_SIZE]; /* "" where KFD does not list it */
    bool usable;
    char unusable_reason[REASON_SIZE / 2];
    bool other_driver; /* why it is not usable: such a driver as vfio-pci has it */
    bool kfd_locked;   /* leases go on, but no job, scrub or canary can begin */
    enum gpu_mode mode;
    enum clean_rule clean;
    enum isolation_rule isolation;
    enum verify_rule verify;
    enum slicing_rule slicing;
    uint64_t service; /* the only tenant that may have it, or 0 */
    bool scheduler;   /* only batch jobs and pods may have it */
    bool partitioned;
    bool display;
    bool integrated;
    bool has_isolation;
    enum cleaning_level cleaning;
    char cleaner_remark[REASON_SIZE * 2 / 3]; /* why `cleaning` is not CLEANING_FIRMWARE */
    char memory_obstacle[REASON_SIZE / 4];    /* why its kernels cannot use malloc memory, or "" */
    bool blocks_xnack;
    bool vram_uncleared;         /* the kernel has not been seen to clear VRAM that it hands out */
    bool handles_unsafe;         /* the kernel may have the fault in KFD's table of GEM handles */
    bool handles_ignored;        /* an admin accepts that fault */
    bool switch_unproven;        /* no canary has shown that enforce_isolation cleans between processes */
    uint64_t vram_bytes;         /* what a job can have, which for an integrated GPU may be system memory */
    uint64_t nominal_vram_bytes; /* as people are shown it: a card of 24G has a little less */
    uint64_t xgmi_hive;
    int numa_node;
};

enum device_step {
    STEP_IDLE,
    STEP_LEASED,
    STEP_EVICTING, /* waiting for its leases' processes to end */
    STEP_WATCHING, /* waiting for holders and their work to go */
    STEP_CLEANING,
    STEP_FAILED, /* until an admin cleans it */
};

/* What LDS and registers, or VRAM, may hold. */
enum dirty_state {
    DIRTY_UNKNOWN,
    DIRTY_NONE,
    DIRTY_TENANT
};

/* Who has had a GPU since it left amdgpu. That is the device's last tenant. */
enum absence {
    ABSENCE_NONE,
    ABSENCE_VM,    /* also once the VM's lease has ended */
    ABSENCE_SPELL, /* another driver, with no lease */
};

enum holders_seen {
    HOLDERS_NONE,
    HOLDERS_TENANT,  /* at least one is the last lease's */
    HOLDERS_FOREIGN, /* none is */
};

/* What a lease's devices have shown since they were last looked at. What cannot be told counts as work. */
enum usage {
    USAGE_NONE,
    USAGE_OPEN, /* a process has one open, and has run nothing */
    USAGE_WORK,
};

enum slice_phase {
    SLICE_VACANT,
    SLICE_RUNNING,
    SLICE_STOPPING,
    SLICE_CLEANING,
};

/* Meaningful while the device is leased. */
struct slices {
    enum slicing_rule rule; /* as when its first lease came */
    enum slice_phase phase;
    uint64_t deadline; /* of the slice, or for stopping */
    uint64_t owner;    /* the tenant that runs, or ran last */
    bool dirty;        /* not cleaned since */
    bool contended;    /* another tenant wants time */
    uint64_t charged_until;
    uint64_t floor; /* the least charge among those that want time; it never falls */
    struct debt {
        uint64_t user, charge;
    } debts[SHARING_TENANTS_MAX]; /* the highest charges of users who have left */
};

struct policy_device {
    struct device_facts facts;
    enum device_step step;
    uint64_t generation; /* changes with the step, so that a late result can be recognised and dropped */
    uint64_t since;
    char reason[REASON_SIZE];
    struct policy_lease *lease; /* while STEP_LEASED: any of its leases, but never an inner or ending lease */
    unsigned lease_count;       /* including inner and ending leases */
    /* Both since the device's first lease came. Any time without a fence counts as native use. */
    bool used_natively, tenants_mixed;
    bool canary_failed; /* a canary has survived the kernel's cleaner on its GPU */
    struct slices slices;

    enum dirty_state dirty_state;
    enum dirty_state before_scrub; /* dirty_state before a scrub made it DIRTY_NONE; else DIRTY_NONE */
    enum dirty_state vram;         /* what this device's tenants may have left in the GPU's VRAM and GDS */
    struct tenant last_tenant;
    uint64_t left_at; /* when its last holder was seen to have gone, or 0 */
    uint64_t last_lease_id;
    bool awaiting_release; /* last_tenant has not yet been seen to let go */
    enum absence absence;
    enum holders_seen holders;
    uint64_t occupant; /* with HOLDERS_FOREIGN: the user whose they all are, or NO_TENANT */
    uint64_t holder_deadline;
    bool overdue;
    bool clean_ordered; /* by hand or at a login, whatever the rule and the dirty state */
    bool restores_power;

    const struct policy_lease *held_for; /* the waiting request that this free device is held for, or NULL */

    bool held; /* for a partition switch: nothing is granted, and requests wait */
    bool drained;
    char drain_reason[REASON_SIZE / 2];

    enum isolation_rule isolation_by_hand; /* AUTO leaves it to the configuration */
    bool isolated;
    bool isolated_by_us;
    bool isolation_due;
    bool isolating;

    struct histogram histogram;
    uint32_t due_actions;
};

struct gpu_power {
    struct policy_lease *holder;
    bool owed; /* a level has been saved and not yet put back */
};

/* The owner of the waitlist for promoted requests, whose turn never ends. */
#define PROMOTED_OWNER NO_TENANT

/* One owner's waiting requests, or the jobs that wait inside one tenant's reservations; oldest first. */
struct waitlist {
    uint64_t owner;
    bool inside;
    unsigned urgent; /* how many are impatient or have a parent, and so need a look even while no device is open */
    struct lease_list waiting;
    unsigned length;
    TAILQ_ENTRY(waitlist) link;
    LIST_ENTRY(waitlist) owner_link;
    struct policy_lease *unnumbered; /* this and the next: scratch space for policy_number_waitlists */
    struct waitlist *next_unnumbered;
};

TAILQ_HEAD(waitlist_list, waitlist);

enum {
    WAITLIST_BUCKETS = 251
};

/* How many waiting requests could want each device, so that the scheduler need not walk the waitlists for a device
 * that nobody wants. */
struct demand {
    unsigned for_any; /* requests that name no device, or must be refused at once if none is free */
    unsigned for_device[DEVICE_SLOTS];
    unsigned for_backfill;
    uint64_t shortest; /* none of those has a shorter duration; 0 while there is none */
};

/* The gaps for backfill that all waiting requests have been offered in vain. Gaps only shrink with time, so until
 * something else changes only a new request can fill them. */
struct tried_gaps {
    struct device_set devices; /* empty once something has changed */
    uint64_t lender_id, last_start;
};

/* From the configuration, through policy_set_settings. */
struct policy_settings {
    bool enforce;
    bool ignore_unbind_fault; /* an admin accepts that one GPU's unbind may stop the work on all others */
    uint64_t holder_timeout;
    uint64_t warn_before;
    uint64_t reclaim_idle; /* or NEVER */
    uint64_t slice_length, slice_grace;
    unsigned max_bookings;              /* pending, for each owner */
    uint64_t book_ahead, booking_lapse; /* or NEVER */
    uint64_t kill_grace;
    uint64_t handover_time; /* the least that backfill allows for one */
};

struct policy {
    struct policy_settings settings;
    uint64_t now; /* see policy_set_time */
    bool running; /* since policy_resumed */
    struct device_set listed;
    struct device_set pool;       /* for requests that name none: the managed devices, else the open ones */
    struct device_set exclusive;  /* leased and not shared, so of no interest to the scheduler */
    unsigned order[DEVICE_SLOTS]; /* the listed devices in bus order */
    unsigned device_count;
    struct gpu_power power[GPU_SLOTS];

    struct waitlist_list waitlists; /* the owner whose turn is next comes first */
    struct waitlist_list inner_waitlists;
    struct device_set held; /* the devices that have a `held_for` */
    struct tried_gaps tried_gaps;
    uint64_t last_promotion;
    LIST_HEAD(, waitlist) waitlists_by_owner[WAITLIST_BUCKETS];
    struct demand demand;
    struct policy_lease *newest_waiter; /* or NULL once it has left */
    unsigned waiting_count, impatient_count;
    bool positions_stale; /* until policy_number_waitlists */
    bool schedule_due;
    bool review_due;
    struct lease_list granted;
    struct lease_list bookings; /* the pending ones, by their start */

    struct lease_list due_leases;
    struct device_set due_devices;
    struct policy_device devices[DEVICE_SLOTS];
};

static inline unsigned device_slot(const struct policy *policy, const struct policy_device *device)
{
    return (unsigned)(device - policy->devices);
}

static inline unsigned gpu_slot_of(unsigned slot)
{
    return slot / PARTITIONS_PER_GPU;
}

static inline uint64_t time_after(uint64_t time, uint64_t length)
{
    return length >= NEVER - time ? NEVER : time + length;
}
