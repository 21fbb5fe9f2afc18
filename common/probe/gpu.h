/* One AMD GPU and its partitions, as the probe found them. This is plain data without pointers, so that a child
 * process can hand it back. Throughout, `root` goes before every path, and is "" on a real host. */
#pragma once

#include "common/base/error.h"
#include "common/probe/pci.h"

#include <stdbool.h>
#include <stdint.h>

enum {
    GPU_MAX = 64,
    PARTITION_MAX = 8,
    DRM_CHAR_MAJOR = 226,
    FIRMWARE_COUNT = 4,
};

/* A path format's start, which takes `root` and a PCI address. */
#define GPU_SYSFS "%s/sys/bus/pci/devices/%s"

struct partition {
    uint32_t index;
    uint32_t render_minor;
    uint32_t kfd_node;
    uint32_t gpu_id; /* 0 where KFD does not list it */
    uint32_t gfx_target_version;
    uint64_t vram_bytes;
    uint64_t system_bytes; /* of an integrated GPU: the system memory that KFD hands out in place of VRAM, or 0 */
    bool isolated;
};

/* Every DRM node of a GPU, those of inactive partitions too. */
struct drm_node {
    uint32_t minor;
    bool render; /* else a card node */
};

struct gpu {
    char pci[PCI_ADDRESS_SIZE]; /* "0000:26:00.0" */
    char name[64];              /* "AMD Instinct MI300X" */
    char serial[48];            /* the board's, else the chip's unique id, else "" */
    char driver[32];            /* "" when unbound */
    bool usable;                /* bound to amdgpu, with a render node */
    char remark[160];           /* why the GPU is not usable, or that KFD is missing */
    bool drives_display;
    bool integrated;
    bool partitioned; /* in a mode other than SPX */
    bool partitionable;
    char partition_mode[4]; /* "SPX", "CPX"; "" if it has none */
    bool memory_uncapped;   /* a partition may take its neighbours' share of VRAM */
    bool kfd_hidden;        /* the caller's device cgroup hides KFD's view of the GPU, so some gpu_id is 0 */
    uint32_t device_id;
    int numa_node; /* -1 for none */
    uint64_t xgmi_hive;
    uint32_t gc_version;    /* 90403 for 9.4.3; 0 when unknown */
    uint32_t chip_revision; /* as KFD shows it */
    bool has_svm;
    bool virtual_mi200;
    bool saves_waves;                        /* amdgpu.cwsr_enable: without it, pausing a long kernel resets the GPU */
    int noretry;                             /* the driver's parameter; -1 leaves it to the chip */
    bool counts_errors, lists_retired_pages; /* of its memory */
    bool has_isolation;
    bool cleaner_works;
    char cleaner_remark[200]; /* why cleaner_works is false: "its MEC firmware is version 149 and the cleaner needs 153"
                               */
    uint32_t firmware[FIRMWARE_COUNT]; /* ME, PFP, MEC and MES; 0 when unknown */
    bool has_shaders;                  /* this build can run the scrub and the canary on it */
    char shaders_remark[100];          /* why has_shaders is false */
    uint32_t partition_count;          /* 1 when unpartitioned, 0 when not usable; indexes may have gaps */
    struct partition partitions[PARTITION_MAX];
    uint32_t node_count;
    struct drm_node nodes[2 * PARTITION_MAX];
};

/* The name of an entry of `firmware`, such as "MEC". */
const char *firmware_name(size_t index);

/* MI300, MI308, MI325 and MI350, which refuse every profile power level. */
bool gpu_is_mi300_class(const struct gpu *gpu);

/* These ask about runtime power management, and wake nothing. */
bool gpu_is_asleep(const char *root, const struct gpu *gpu);
bool gpu_can_sleep(const char *root, const struct gpu *gpu);

enum gpu_sensor {
    SENSOR_CELSIUS,
    SENSOR_WATTS,
    SENSOR_WATTS_CAP,
    SENSOR_SHADER_MHZ,
    SENSOR_MEMORY_MHZ,
    SENSOR_FAN_RPM,
    SENSOR_COUNT
};

struct gpu_usage {
    bool asleep;
    int64_t vram_used_bytes; /* -1 when unknown */
    int busy_percent;        /* -1 when unknown or asleep */
    char power_level[32];    /* "" when unknown or asleep */
    struct sensor_reading {
        bool known;
        uint32_t value;
    } sensors[SENSOR_COUNT];
};

/* Wakes nothing. Reading a sensor puts sleep off, so a GPU that can sleep has them read only when `busy_anyway`. */
void gpu_usage_read(const char *root, const struct gpu *gpu, bool busy_anyway, struct gpu_usage *usage);
