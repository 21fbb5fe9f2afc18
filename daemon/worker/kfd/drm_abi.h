/* amdgpu's user queues, which came with Linux 6.16 and are newer than the headers we build with. */
#pragma once

#include <amdgpu_drm.h>
#include <stdint.h>

enum {
    DRM_DOMAIN_DOORBELL = 0x40,
    USER_QUEUE_CREATE = 1,
    USER_QUEUE_FREE = 2,
};

/* struct drm_amdgpu_info_device. An older driver fills less of it. */
struct device_info_call {
    uint8_t older_fields[436];
    uint32_t user_queue_engines; /* a bit for each AMDGPU_HW_IP_* */
    uint32_t padding[2];
};

union user_queue_call {
    struct {
        uint32_t operation;
        uint32_t queue_id;
        uint32_t engine;
        uint32_t doorbell_handle;
        uint32_t doorbell_slot; /* in units of 8 bytes */
        uint32_t flags;
        uint64_t ring_address;
        uint64_t ring_size;
        uint64_t read_pointer_address;
        uint64_t write_pointer_address;
        uint64_t descriptor; /* for SDMA, points to the address of its save area */
        uint64_t descriptor_size;
    } in;
    uint32_t created_id;
};

#define DRM_CALL_USER_QUEUE DRM_IOWR(DRM_COMMAND_BASE + 0x16, union user_queue_call)
