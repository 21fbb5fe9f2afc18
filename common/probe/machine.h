/* Finds the AMD GPUs of this machine, from sysfs alone. The probe changes nothing and needs no privilege. The files
 * beside this one each fill in one part of a `struct gpu`. */
#pragma once

#include "common/probe/gpu.h"

struct machine {
    uint32_t kfd_major; /* 0 without KFD */
    uint32_t kfd_minor;
    uint32_t gpu_count;
    struct gpu gpus[GPU_MAX]; /* in bus order */
};

/* Wakes no GPU and opens no device. A machine with no AMD GPU gives an empty list. */
int machine_probe(const char *root, struct machine *machine, struct error *error);

/* The same, as if KFD's topology were hidden. The gate counts a read of a GPU's entry in that topology as an open of
 * the GPU. */
int machine_probe_outside_gate(const char *root, struct machine *machine, struct error *error);

/* Reads only what the PCI bus says of the device, under any driver. */
bool machine_has_gpu_at(const char *root, const char *pci);

/* One GPU by its address; -ENODEV when that is no AMD GPU. */
int gpu_probe(const char *root, const char *pci, struct gpu *gpu, struct error *error);

/* The GPU that had this address and serial number in an earlier boot, or NULL. */
const struct gpu *machine_find_gpu_again(const struct machine *machine, const char *pci, const char *serial);
