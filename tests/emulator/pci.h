/* The GPU as a PCI function. Regions are numbered as in VFIO: the six BARs, the ROM, the configuration space. */
#ifndef EMULATOR_PCI_H
#define EMULATOR_PCI_H

#include "tests/emulator/gpu.h"

enum {
    VRAM_REGION = 0,
    DOORBELL_REGION = 2,
    REGISTER_REGION = 5,
};

void pci_init(struct gpu *gpu);
uint64_t pci_region_bytes(const struct gpu *gpu, unsigned region);
void pci_read(struct gpu *gpu, unsigned region, uint64_t offset, void *data, size_t size);
void pci_write(struct gpu *gpu, unsigned region, uint64_t offset, void *data, size_t size);

#endif
