/* The configuration space, and where an access to each BAR goes. QEMU itself keeps the BARs' addresses and MSI's. */
#include "tests/emulator/pci.h"

#include <linux/pci_regs.h>
#include <linux/vfio.h>
#include <string.h>

#include "tests/emulator/queues/queue.h"
#include "tests/emulator/registers.h"

#define MSI_CAPABILITY 0xa0
#define CLASS_VGA 0x030000

static void put(struct gpu *gpu, unsigned offset, uint32_t value, size_t size)
{
    memcpy(gpu->config + offset, &value, size);
}

void pci_init(struct gpu *gpu)
{
    const uint32_t large = PCI_BASE_ADDRESS_MEM_TYPE_64 | PCI_BASE_ADDRESS_MEM_PREFETCH;
    const uint32_t ids = gpu->chip->device_id << 16 | PCI_VENDOR_AMD;

    put(gpu, PCI_VENDOR_ID, ids, 4);
    put(gpu, PCI_SUBSYSTEM_VENDOR_ID, ids, 4);
    put(gpu, PCI_CLASS_REVISION, (gpu->vga ? CLASS_VGA : gpu->chip->class_code) << 8 | gpu->chip->revision, 4);
    put(gpu, PCI_BASE_ADDRESS_0 + 4 * VRAM_REGION, large, 4);
    put(gpu, PCI_BASE_ADDRESS_0 + 4 * DOORBELL_REGION, large, 4);
    put(gpu, PCI_STATUS, PCI_STATUS_CAP_LIST, 2);
    put(gpu, PCI_CAPABILITY_LIST, MSI_CAPABILITY, 1);
    put(gpu, MSI_CAPABILITY + PCI_CAP_LIST_ID, PCI_CAP_ID_MSI, 1);
    put(gpu, MSI_CAPABILITY + PCI_MSI_FLAGS, PCI_MSI_FLAGS_64BIT, 2);
}

uint64_t pci_region_bytes(const struct gpu *gpu, unsigned region)
{
    const uint64_t sizes[] = {[VRAM_REGION] = gpu->vram_bar_bytes,
                              [DOORBELL_REGION] = gpu->chip->doorbell_bytes,
                              [REGISTER_REGION] = gpu->chip->register_bytes,
                              [VFIO_PCI_ROM_REGION_INDEX] = sizeof(gpu->vbios),
                              [VFIO_PCI_CONFIG_REGION_INDEX] = sizeof(gpu->config)};

    return region < COUNT(sizes) ? sizes[region] : 0;
}

/* A read that no device answers gives all ones. */
void pci_read(struct gpu *gpu, unsigned region, uint64_t offset, void *data, size_t size)
{
    memset(data, 0xff, size);
    if (gpu->faults.unplugged)
        return;
    if (region == VFIO_PCI_CONFIG_REGION_INDEX)
        memcpy(data, gpu->config + offset, size);
    if (region == VFIO_PCI_ROM_REGION_INDEX)
        memcpy(data, gpu->vbios + offset, size);
    if (region == VRAM_REGION)
        memcpy(data, gpu->vram + offset, size);
    for (size_t i = 0; region == REGISTER_REGION && i < size / 4; i++)
        ((uint32_t *)data)[i] = register_read(gpu, offset / 4 + i);
}

void pci_write(struct gpu *gpu, unsigned region, uint64_t offset, void *data, size_t size)
{
    uint64_t value = 0;

    if (gpu->faults.unplugged)
        return;
    memcpy(&value, data, size < sizeof(value) ? size : sizeof(value));
    if (region == VFIO_PCI_CONFIG_REGION_INDEX && offset == PCI_COMMAND)
        put(gpu, PCI_COMMAND, value, 2);
    if (region == VFIO_PCI_CONFIG_REGION_INDEX && offset == PCI_ROM_ADDRESS) /* the bits that stay tell its size */
        put(gpu, PCI_ROM_ADDRESS, value & (-VBIOS_BYTES | PCI_ROM_ADDRESS_ENABLE), 4);
    if (region == VRAM_REGION)
        memcpy(gpu->vram + offset, data, size);
    if (region == DOORBELL_REGION)
        queue_ring_doorbell(gpu, offset / 4, value);
    for (size_t i = 0; region == REGISTER_REGION && i < size / 4; i++)
        register_write(gpu, offset / 4 + i, ((uint32_t *)data)[i]);
}
