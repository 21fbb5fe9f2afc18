/* The table near the top of VRAM that lists the chip's blocks. Their versions pick the driver's code. */
#include <string.h>

#include "tests/emulator/blocks/tables.h"
#include "tests/emulator/registers.h"

#include "discovery.h"

/* amdgpu_discovery.h */
#define DISCOVERY_TMR_OFFSET (64 * KIB)
#define DISCOVERY_TMR_SIZE (10 * KIB)

/* Returns zeroed room at the end of the binary. */
static void *append(binary_header *binary, size_t size)
{
    void *room = (uint8_t *)binary + binary->binary_size;

    binary->binary_size += size;
    return room;
}

static uint16_t checksum(const void *start, size_t size)
{
    uint16_t sum = 0;

    for (size_t i = 0; i < size; i++)
        sum += ((const uint8_t *)start)[i];
    return sum;
}

static void end_table(binary_header *binary, table which, const void *start)
{
    uint16_t offset = (const uint8_t *)start - (const uint8_t *)binary, size = binary->binary_size - offset;

    binary->table_list[which] = (table_info){.offset = offset, .checksum = checksum(start, size), .size = size};
}

static void add_instance(const struct gpu *gpu, binary_header *binary, const struct block *block, unsigned instance)
{
    ip_v3 *entry = append(binary, sizeof(*entry));
    unsigned segments = COUNT(block->bases);

    while (!block->bases[segments - 1])
        segments--;
    *entry = (ip_v3){.hw_id = block->id,
                     .instance_number = instance,
                     .num_base_address = segments,
                     .major = block->version[0],
                     .minor = block->version[1],
                     .revision = block->version[2],
                     .sub_revision = block->sub_revision};
    for (unsigned i = 0; i < segments; i++)
        memcpy(append(binary, 4), &(uint32_t){block_base(gpu, block->id, instance, i)}, 4);
}

static void add_blocks(const struct gpu *gpu, binary_header *binary)
{
    uint16_t start = binary->binary_size;
    ip_discovery_header *header = append(binary, sizeof(*header));

    *header = (ip_discovery_header){.signature = DISCOVERY_TABLE_SIGNATURE, .version = 3, .num_dies = 1};
    header->die_info[0].die_offset = binary->binary_size;
    die_header *die = append(binary, sizeof(*die));
    for (const struct block *block = gpu->chip->blocks; block < gpu->chip->blocks + gpu->chip->block_count; block++)
        for (unsigned i = 0; i < block->instances; i++, die->num_ips++)
            add_instance(gpu, binary, block, i);
    header->size = binary->binary_size - start;
    end_table(binary, IP_DISCOVERY, header);
}

static void add_harvest(const struct chip *chip, binary_header *binary)
{
    harvest_table *harvest = append(binary, sizeof(*harvest));
    unsigned count = 0;

    harvest->header.signature = HARVEST_TABLE_SIGNATURE;
    for (const struct block *block = chip->blocks; block < chip->blocks + chip->block_count; block++)
        for (unsigned i = 0; block->fused_off && i < block->instances; i++)
            harvest->list[count++] = (harvest_info){.hw_id = block->id, .number_instance = i};
    end_table(binary, HARVEST_INFO, harvest);
}

void discovery_write(struct gpu *gpu)
{
    binary_header *binary = memset(gpu->vram + gpu->vram_bytes - DISCOVERY_TMR_OFFSET, 0, DISCOVERY_TMR_SIZE);
    const size_t unsummed = offsetof(binary_header, binary_size);

    *binary = (binary_header){BINARY_SIGNATURE, 1, 1, .binary_size = sizeof(*binary)};
    add_blocks(gpu, binary);
    end_table(binary, GC,
              memcpy(append(binary, gpu->chip->gc_info_bytes), gpu->chip->gc_info, gpu->chip->gc_info_bytes));
    add_harvest(gpu->chip, binary);
    binary->binary_checksum = checksum((uint8_t *)binary + unsummed, binary->binary_size - unsummed);
}
