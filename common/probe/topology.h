/* Reads KFD's topology in sysfs. Functions return a negative errno on failure, and the driver answers EPERM for a
 * GPU that the reader's device cgroup denies. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    TOPOLOGY_NODE_MAX = 1024,
    TOPOLOGY_TEXT_SIZE = 4097, /* a page of sysfs, and its end */
};

/* A node's, a memory bank's or a link's `properties`: lines of a name and a decimal number. */
struct topology_properties {
    char text[TOPOLOGY_TEXT_SIZE];
};

/* A property that the driver does not show reads as 0. */
struct topology_node {
    uint32_t index;
    uint32_t gpu_id; /* 0 for a CPU */
    uint32_t drm_render_minor;
    uint32_t gfx_target_version; /* 90402 for gfx942; not the GC version */
    uint32_t simd_count;
    uint32_t num_sdma_engines;
    uint32_t num_sdma_xgmi_engines;
    uint32_t num_sdma_queues_per_engine;
    uint32_t mem_banks_count;
    struct topology_properties properties;
};

enum topology_heap {
    TOPOLOGY_HEAP_SYSTEM = 0,
    TOPOLOGY_HEAP_VRAM_PUBLIC = 1, /* the CPU can map all of it: a large BAR */
    TOPOLOGY_HEAP_VRAM_PRIVATE = 2,
};

struct topology_bank {
    uint32_t heap_type;
    uint64_t size_in_bytes;
};

/* Fills `indexes` in ascending order and returns how many there are; -ENOENT without KFD. */
int topology_list(const char *root, uint32_t indexes[TOPOLOGY_NODE_MAX]);

/* Changes whenever nodes come or go. */
int topology_generation(const char *root, uint64_t *generation);

int topology_node_read(const char *root, uint32_t index, struct topology_node *node);

/* The GPU node with that render minor; -ENODEV when none has it, or -EPERM when a hidden one might. */
int topology_node_find(const char *root, uint32_t render_minor, struct topology_node *node);

int topology_bank_read(const char *root, const struct topology_node *node, uint32_t bank, struct topology_bank *result);

/* The sum of the node's VRAM banks. */
uint64_t topology_vram_bytes(const char *root, const struct topology_node *node);

/* -ENOENT when the property is absent. */
int topology_property(const struct topology_properties *properties, const char *name, uint64_t *value);

/* 0 when the property is absent. */
uint64_t topology_value(const struct topology_node *node, const char *name);
