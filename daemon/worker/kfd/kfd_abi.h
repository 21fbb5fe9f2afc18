/* KFD's interface, with the calls that are newer than the oldest header we build with (version 1.11). */
#pragma once

#include <linux/kfd_ioctl.h>
#include <stdint.h>

enum {
    KFD_MINOR_OLDEST = 11, /* Linux 6.1 */
    KFD_MINOR_WITH_EXPORT = 12,
    KFD_MINOR_WITH_RUNTIME = 13,
    KFD_DOORBELLS_SIZE = 8192, /* one process's doorbells on one GPU, which map only as a whole */
    KFD_RUNTIME_ON = 1,
};

struct kfd_export_call {
    uint64_t handle;
    uint32_t open_flags;
    uint32_t dmabuf;
};

struct kfd_runtime_call {
    uint64_t debugger_data;
    uint32_t mode;
    uint32_t capabilities;
};

/* At the start of each XCC's part of a compute queue's save area. */
struct kfd_save_area_header {
    uint32_t wave_state[4];
    uint32_t debug_offset;
    uint32_t debug_size;
    uint64_t exceptions_address;
    uint32_t exceptions_event;
    uint32_t unused;
};

#define KFD_CALL_EXPORT AMDKFD_IOWR(0x24, struct kfd_export_call)
#define KFD_CALL_RUNTIME AMDKFD_IOWR(0x25, struct kfd_runtime_call)
