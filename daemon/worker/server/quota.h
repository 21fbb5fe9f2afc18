/* Computes how much memory and how many queues one user may have. Memory cannot be taken back, so where several users
 * draw on one pool, each gets by default half of what the others have left. */
#pragma once

#include "daemon/worker/kfd/kfd.h"
#include "daemon/worker/server/usage_view.h"
#include "proto/worker_start.h"

/* Far enough from overflow for the sum of several. */
#define QUOTA_MAX (UINT64_C(1) << 60)

struct quota {
    uint64_t vram_bytes; /* on each GPU; 0 unless an admin has set it, like the next */
    uint64_t host_bytes;
    uint64_t queues;     /* of each engine on each GPU */
    uint64_t host_pool;  /* what the driver gives all processes together, less what cleaning needs */
    bool shared;         /* other users may come to the GPU */
    bool vram_is_gtt;    /* the GPU is a shared APU, so its VRAM counts as host memory */
    bool client_limited; /* the client's cgroup limits its memory or CPU */
};

int quota_init(struct quota *quota, const struct kfd *kfd, const struct worker_limits *limits, struct error *error);

/* The limit for all of the user's leases together, given the amount that other users hold. */
uint64_t quota_limit(const struct quota *quota, const struct kfd_gpu *gpu, enum resource resource,
                     uint64_t other_users);
