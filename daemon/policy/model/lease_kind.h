/* The kinds of lease, and one table of how they differ. Code asks the table for a property and does not compare
 * kinds, so a new kind is a row here, a name on the wire, and whatever asks for it. */
#pragma once

#include <stdbool.h>

/* The numbers are stored: add only at the end. */
enum lease_kind {
    LEASE_JOB,         /* gpuvalet run */
    LEASE_PROCESS,     /* a program leases for itself, through the library */
    LEASE_BROKERED,    /* a program submits its work through a worker */
    LEASE_RESERVATION, /* gpuvalet reserve */
    LEASE_LOGIN,       /* the PAM module */
    LEASE_SERVICE,     /* Service= in the configuration */
    LEASE_BATCH,       /* a batch scheduler's prolog */
    LEASE_CONTAINER,   /* a container engine's hook */
    LEASE_POD,         /* the kubelet's plugin, for a pod or a claim */
    LEASE_VM,          /* libvirt's hook */
};

enum {
    LEASE_KINDS = LEASE_VM + 1
};

enum lease_subject {
    SUBJECT_OWN_CGROUP,      /* a cgroup that the daemon makes, for the client or its worker */
    SUBJECT_EXTERNAL_CGROUP, /* a cgroup that a scheduler or a container engine made, and will remove */
    SUBJECT_TENANT,          /* all processes of the user or the service: the lease is user-wide */
    SUBJECT_NOBODY,          /* a virtual machine opens none of amdgpu's nodes */
};

enum lease_lifetime {
    LIFETIME_PROCESS, /* the client, the container's first process, or the process that starts or runs the VM */
    LIFETIME_CGROUP,  /* the external cgroup, unless it is released first; a claim outlasts its pods */
    LIFETIME_RELEASE, /* nothing: it lasts until it is released, expires or is reclaimed */
    LIFETIME_LOGIN,   /* its user's login sessions */
    LIFETIME_CONFIG,  /* its line in the configuration */
};

enum lease_kill {
    KILL_HOLDERS, /* only the processes that have its devices open */
    KILL_CGROUP,  /* also the rest of its cgroup, with a grace period, if the lease was ever active */
    KILL_WORKER,  /* also its worker's cgroup, at once */
};

struct lease_kind_info {
    const char *name;             /* in the journal and the history */
    enum lease_subject subject;   /* whom the gate lets in */
    enum lease_lifetime lifetime; /* what a granted lease lives as long as */
    enum lease_kill kills;        /* what is killed at its end */
    bool brokered;                /* only its worker opens the GPU, so it may share with other users */
    bool moves_client;            /* the client goes into the lease's cgroup, so a process has one such lease */
    bool scheduled;               /* a scheduler asks for it, and it may have GPUs with Scheduler=yes */
    bool kubernetes;              /* it has only GPUs with Scheduler=yes, and belongs to a namespace and to no user */
    bool passthrough;             /* its whole GPUs go to another driver and back while it lasts; it is no user's */
    bool limited;                 /* MaxGPUs=, MaxDuration= and MaxRequests= apply */
    bool configured;              /* the configuration asks, not a user: it is never refused, nested or reclaimed */
    bool asked_by_root;           /* root asks in the user's name, so the user's groups must be looked up */
    bool pod;                     /* its tenant is a container or a pod, whose shared leases are one job */
    bool default_duration;        /* it expires after the configured time unless it asks for another */
    bool adopts;                  /* it may have devices that its user's processes occupy */
};

const struct lease_kind_info *lease_kind_info(enum lease_kind kind);
