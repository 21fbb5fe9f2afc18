/* Notices resets, resumes and memory errors in the kernel's log, because Linux 6.12 sends no uevent for them. KFD's
 * event descriptor cannot serve: once the GPU is unbound or repartitioned, closing it makes kfd_smi_ev_release write to
 * the node that kfd_cleanup_nodes freed. */
#pragma once

#include "common/probe/machine.h"

/* How to poll for the end of a reset, for code that does not read the log. */
enum {
    RESET_WAIT_MS = 20000,
    RESET_PAUSE_MS = 20
};

/* The kernel's log: one descriptor for all GPUs, which opens no GPU and never blocks. */
struct reset_log {
    int fd;
    uint64_t position; /* the number of the next record, which holds for the whole boot */
};

/* Goes on from `position`, or with 0 from now. */
int reset_log_open(const char *root, uint64_t position, struct reset_log *log, struct error *error);

enum reset_kind {
    RESET_NONE,
    RESET_SUCCEEDED,
    RESET_FAILED,
    RESET_HIVE_FAILED, /* the address is only that of the GPU that asked for the reset */
    RESET_OF_QUEUE,    /* or of a ring; Linux 7.3 also says this after the whole GPU's */
    RESET_RESUMED,     /* its power firmware has started afresh: after a system or runtime suspend, or in a reset */
    RESET_RAS,         /* no reset, but word of an uncorrectable error or of retired pages */
    RESET_KFD_DEVICE,  /* no reset, and no address: KFD has set a GPU up, as it does in each partition switch */
};

struct reset_event {
    bool missed; /* records before this one were overwritten unread */
    enum reset_kind kind;
    char pci[PCI_ADDRESS_SIZE];
    uint64_t time_ms; /* on the log's own clock */
};

/* False once nothing is left to read. */
bool reset_log_next(struct reset_log *log, struct reset_event *event);
