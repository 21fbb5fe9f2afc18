/* A GPU's compute resources, and the sizes that the driver demands of a compute queue on it. All is computed from KFD's
 * topology; no device is opened. */
#pragma once

#include "common/base/error.h"
#include "common/probe/topology.h"

enum {
    TARGET_NAME_SIZE = 16
};

struct compute_shape {
    uint32_t gfx_target_version;
    char target[TARGET_NAME_SIZE]; /* "gfx942" */
    uint32_t xccs;                 /* 0 where there can be no compute queue */
    uint32_t cus;                  /* of all XCCs together */
    uint32_t engines;              /* shader engines, likewise */
    uint32_t scratch_slots_per_cu;
    uint32_t wave_size;
    uint32_t simds_per_cu;
    uint32_t waves_per_simd;
    uint32_t vector_bytes_per_cu;
    uint32_t lds_size; /* the most that a workgroup can have */
    bool sram_ecc;

    /* The save area, which holds the waves while the queue is preempted. The driver accepts no other sizes. */
    uint32_t control_stack_size;
    uint32_t context_size; /* for one XCC, with its control stack */
    uint32_t debug_size;   /* for one XCC */
    uint64_t save_area_size;
    uint32_t eop_size;
    bool driver_may_differ; /* the driver may be one that demands a size on which the GPU hangs */
};

/* Fills in the version and the target even when it fails. */
int compute_shape_read(struct compute_shape *shape, const struct topology_node *node, struct error *error);
