/* Every access walks the driver's page tables: there is no TLB and no cache. */
#include "tests/emulator/memory.h"

#include <err.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "tests/emulator/log.h"
#include "tests/emulator/vfio_user.h"

/* As in amdgpu_vm.h, which only the kernel can include. */
#define PTE_VALID (1ULL << 0)
#define PTE_SYSTEM (1ULL << 1)
#define PTE_EXECUTABLE (1ULL << 4)
#define PTE_READABLE (1ULL << 5)
#define PTE_WRITEABLE (1ULL << 6)
#define PDE_PTE (1ULL << 54)
#define PTE_TF (1ULL << 56)

#define ADDRESS_MASK ((1ULL << 48) - 1)
#define PAGE_SHIFT 12
#define LEVEL_BITS 9
#define ROOT_SHIFT 39

/* Bytes that are adjacent in this process too. */
struct extent {
    uint8_t *memory;
    uint64_t size;
    bool vram;
};

/* The host gives a page only when it is first touched. */
void vram_init(struct gpu *gpu)
{
    uint64_t size = MAX(gpu->vram_bytes, gpu->vram_bar_bytes);

    gpu->vram_fd = memfd_create("vram", 0);
    if (gpu->vram_fd < 0 || ftruncate(gpu->vram_fd, size))
        err(1, "making VRAM");
    gpu->vram = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, gpu->vram_fd, 0);
    if (gpu->vram == MAP_FAILED)
        err(1, "mapping VRAM");
}

uint64_t vram_find(const struct gpu *gpu, uint32_t word)
{
    uint64_t pages = 0;

    for (off_t offset = 0; (offset = lseek(gpu->vram_fd, offset, SEEK_DATA)) >= 0; offset += PAGE_BYTES)
        pages += !memcmp(gpu->vram + offset, &word, sizeof(word));
    return pages;
}

/* The VRAM of a hive's GPUs lies end to end (gmc_v9_0_vram_gtt_location). */
static bool locate(const struct gpu *gpu, bool system, uint64_t address, struct extent *extent)
{
    uint64_t place = address / gpu->vram_bytes, offset = address % gpu->vram_bytes;

    *extent = (struct extent){.vram = !system};
    if (system) {
        extent->memory = guest_memory(gpu, address, &extent->size);
    } else if (place < gpu->hive_size) {
        extent->memory = gpu->hive[place]->vram + offset;
        extent->size = gpu->vram_bytes - offset;
    }
    return extent->memory;
}

static uint64_t table_entry(const struct gpu *gpu, uint64_t table, uint64_t index)
{
    struct extent extent;

    if (!locate(gpu, table & PTE_SYSTEM, (table & ADDRESS_MASK & ~63ULL) + index * sizeof(uint64_t), &extent))
        return 0;
    return *(uint64_t *)extent.memory;
}

/* At the 2 MiB level GFX9 reverses the sense: an entry is a page unless it says to go further (gmc_v9_0_get_vm_pde). */
static bool is_page(const struct gpu *gpu, uint64_t entry, unsigned shift)
{
    if (shift == PAGE_SHIFT + LEVEL_BITS && gpu->chip->layout.isa == GFX942)
        return !(entry & PTE_TF);
    return shift == PAGE_SHIFT || entry & PDE_PTE;
}

static bool translate(const struct gpu *gpu, const struct vm *vm, enum shader_access access, uint64_t address,
                      struct extent *extent)
{
    static const uint64_t rights[] = {
        [SHADER_READ] = PTE_READABLE, [SHADER_WRITE] = PTE_WRITEABLE, [SHADER_FETCH] = PTE_EXECUTABLE};
    uint64_t entry = 0, page = (address &= ADDRESS_MASK) >> PAGE_SHIFT;
    unsigned shift = PAGE_SHIFT;

    if (vm->vmid) {
        for (entry = vm->root, shift = ROOT_SHIFT;; shift -= LEVEL_BITS) {
            entry = table_entry(gpu, entry, bits(address, shift, LEVEL_BITS));
            if (!(entry & PTE_VALID) || is_page(gpu, entry, shift))
                break;
        }
    } else if (address - VRAM_BASE < gpu->hive_size * gpu->vram_bytes) {
        return locate(gpu, false, address - VRAM_BASE, extent);
    } else if (page >= gpu->gart_first_page && page <= gpu->gart_last_page) {
        entry = table_entry(gpu, gpu->gart_table, page - gpu->gart_first_page);
    }
    uint64_t offset = address & ((1ULL << shift) - 1);
    if (!(entry & PTE_VALID) || !(entry & rights[access]) ||
        !locate(gpu, entry & PTE_SYSTEM, (entry & ADDRESS_MASK & -PAGE_BYTES) + offset, extent))
        return false;
    extent->size = MIN(extent->size, (1ULL << shift) - offset);
    return true;
}

uint64_t vm_transfer(const struct gpu *gpu, const struct vm *vm, enum shader_access access, uint64_t address,
                     void *data, uint64_t size)
{
    uint64_t done = 0;

    for (struct extent extent; done < size && translate(gpu, vm, access, address + done, &extent);) {
        uint64_t part = MIN(extent.size, size - done);

        if (access == SHADER_WRITE)
            memcpy(extent.memory, (uint8_t *)data + done, part);
        else
            memcpy((uint8_t *)data + done, extent.memory, part);
        done += part;
    }
    return done;
}

/* Whole pages of VRAM are zeroed by giving them back to the host, which keeps VRAM sparse. */
uint64_t vm_fill(const struct gpu *gpu, const struct vm *vm, uint64_t address, uint32_t word, uint64_t size)
{
    uint64_t done = 0;

    for (struct extent extent; done < size && translate(gpu, vm, SHADER_WRITE, address + done, &extent);) {
        uint64_t part = MIN(extent.size, size - done), into_page = (uintptr_t)extent.memory % PAGE_BYTES;

        if (!word && extent.vram && !into_page && part >= PAGE_BYTES) {
            part &= -PAGE_BYTES;
            if (madvise(extent.memory, part, MADV_REMOVE))
                err(1, "zeroing VRAM");
        } else {
            part = MIN(part, PAGE_BYTES - into_page);
            for (uint64_t i = 0; i < part; i++)
                extent.memory[i] = word >> (done + i) % 4 * 8;
        }
        done += part;
    }
    return done;
}

static void kernel_transfer(const struct gpu *gpu, enum shader_access access, uint64_t address, void *data, size_t size)
{
    uint64_t done = vm_transfer(gpu, &(struct vm){0}, access, address, data, size);

    if (done < size)
        log_gpu(gpu, "firmware_fault address=%#" PRIx64, address + done);
}

void kernel_read(const struct gpu *gpu, uint64_t address, void *data, size_t size)
{
    memset(data, 0, size);
    kernel_transfer(gpu, SHADER_READ, address, data, size);
}

void kernel_write(const struct gpu *gpu, uint64_t address, const void *data, size_t size)
{
    kernel_transfer(gpu, SHADER_WRITE, address, (void *)data, size);
}

void guest_write(const struct gpu *gpu, uint64_t address, const void *data, size_t size)
{
    struct extent extent;

    if (locate(gpu, true, address, &extent))
        memcpy(extent.memory, data, MIN(size, extent.size));
}
