/* Who still has a partition, and whether that matters. It can block. */
#pragma once

#include "daemon/host/gate/gate.h"
#include "daemon/host/holders/dmabufs.h"
#include "daemon/host/holders/proc_scan.h"

/* The lease whose holders are being looked for. All zero for none. */
struct holder_filter {
    bool by_uid;
    uid_t uid;
    char unit[GATE_UNIT_NAME_SIZE]; /* or slice: the processes in it are the tenant's too */
    uint64_t newest_client;         /* DRM clients up to this one were there before the lease */
    uint64_t cgroup_id;             /* or 0: all in it are the tenant's, root too */
    int cgroup_root;
};

enum holder_kind {
    HOLDER_HELPER,  /* the daemon's own */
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
    unsigned doorbells; /* direct ones, kept from a brokered lease that has ended */
    uint64_t doorbell_inode;
    struct kept_vram {
        struct inodes buffers; /* from brokered leases that have ended */
        uint64_t bytes;
        uint64_t lease, tenant; /* of one of them */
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

/* By the gate and the suspect alone. */
enum holder_kind holder_classify(const struct holder_search *search, const struct process *process);

/* `holders` starts zeroed, and is freed by the caller also after a failure. */
int holders_find(const struct holder_search *search, struct proc_scan *proc_scan, struct holders *holders,
                 struct error *error);
void holders_free(struct holders *holders);

/* Processes that can be named and that stand in the way. */
unsigned holders_named(const struct holders *holders);
bool holders_block(const struct holders *holders);

/* "python (pid 412, alice), and 2 more". It asks NSS for names. */
void holders_describe(const struct holders *holders, char *text, size_t size);
