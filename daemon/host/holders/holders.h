/* A holder is a process that still has a partition open. This object finds a partition's holders, and says which of
 * them stand in the way of a hand-over. The kernel's own lists decide whether there are any, and /proc only puts
 * names to them. These calls can block. */
#pragma once

#include "daemon/host/gate/gate.h"
#include "daemon/host/holders/dmabufs.h"
#include "daemon/host/holders/proc_scan.h"

enum {
    HOLDER_CGROUPS_MAX = 256
};

/* The lease whose holders are being looked for. All zero for none. */
struct holder_filter {
    bool by_uid;
    uid_t uid;
    char unit[GATE_UNIT_NAME_SIZE]; /* or slice, or cgroup's path: the processes in it are the tenant's too */
    uint64_t newest_client;         /* DRM clients up to this one were there before the lease */
    int cgroup_root;
    unsigned cgroup_count;
    uint64_t cgroups[HOLDER_CGROUPS_MAX]; /* every process in these is the tenant's, root too */
};

/* Matches the processes that have the uid, and all in its slice. */
struct holder_filter holder_filter_of_user(uid_t uid);

enum holder_kind {
    HOLDER_HELPER,  /* a child process of the daemon */
    HOLDER_MONITOR, /* exempt, with no queue: it blocks nothing */
    HOLDER_WORKING, /* exempt, with a queue */
    HOLDER_TENANTS,
    HOLDER_OTHER,
    HOLDER_KINDS,
};

struct holder {
    struct process process;
    enum holder_kind kind;
};

struct holders {
    struct holder *list;
    size_t count;
    unsigned of_kind[HOLDER_KINDS];
    unsigned hidden;    /* open files that no process shows: parked in a socket, or on their way out */
    unsigned exited;    /* KFD contexts whose process has gone */
    unsigned doorbells; /* direct doorbells, kept from a brokered lease that has ended */
    uint64_t doorbell_inode;
    struct kept_vram {
        struct inodes buffers; /* from brokered leases that have ended */
        uint64_t bytes;
        uint64_t lease, tenant; /* of one of the buffers */
    } vram;
    uint64_t newest_client;
};

struct holder_search {
    const char *root;
    const struct gate *gate;
    const struct gpu *gpu;
    const struct partition *partition;
    const struct holder_filter *filter;
    const char *doorbell_directory; /* NULL for none */
    const char *memory_directory;   /* likewise */
};

/* By the gate's exemptions and the search's filter alone. */
enum holder_kind holder_classify(const struct holder_search *search, const struct process *process);

/* `holders` starts zeroed, and is freed by the caller also after a failure. */
int holders_find(const struct holder_search *search, struct proc_scan *proc_scan, struct holders *holders,
                 struct error *error);
void holders_free(struct holders *holders);

/* Processes that can be named and that stand in the way. */
unsigned holders_named(const struct holders *holders);
bool holders_block(const struct holders *holders);

/* Whether all that stands in the way is one user's processes, by their uid or by their slice. */
bool holders_are_one_user(const struct holders *holders, uid_t *uid);

/* Such as "python (pid 412, alice) and 2 more". It asks NSS for names. */
void holders_describe(const struct holders *holders, char *text, size_t size);
