/* A PCI option ROM with the few ATOM tables that the driver reads. */
#include <assert.h>
#include <string.h>

#include "tests/emulator/blocks/tables.h"

#include "atomfirmware.h"

#define ROM_BLOCK_BYTES 512
#define ATOM_END_OF_TABLE 0x5b
#define HEADER(table, format, content)                       \
    {                                                        \
        sizeof(((struct rom *)NULL)->table), format, content \
    }
#define AT(table) offsetof(struct rom, table)

struct __attribute__((packed)) rom {
    /* What lies at fixed offsets. */
    uint8_t signature[2], blocks, unused1[0x15];
    uint16_t pci_data_offset;
    uint8_t unused2[0x16];
    char atom_signature[OFFSET_TO_ATOM_ROM_HEADER_POINTER - 0x30];
    uint16_t atom_header_offset;
    uint8_t unused3[OFFSET_TO_VBIOS_PART_NUMBER - OFFSET_TO_ATOM_ROM_HEADER_POINTER - 2];
    char part_number[0x140];

    struct {
        char signature[4];
        uint16_t vendor, device, unused, length;
        uint8_t revision, class_code[3];
        uint16_t blocks, code_revision;
        uint8_t code_type, last_image;
    } pci_data;
    struct atom_rom_header_v2_2 atom_header;
    struct atom_master_command_function_v2_1 commands;
    struct atom_master_data_table_v2_1 data;
    struct atom_firmware_info_v3_4 firmware_info;
    struct atom_umc_info_v4_0 umc_info; /* for drivers after 6.12 */
    /* These three are for the Radeon. smu_v13_0_0_append_powerplay_table wants the board's limits, and none is set. */
    struct atom_vram_info_header_v3_0 vram_info;
    struct atom_gfx_info_v3_0 gfx_info;
    struct {
        struct atom_common_table_header header;
        uint8_t board[512];
    } dpm_info;
    struct atom_common_table_header indirect_io;
    uint8_t no_indirect_io_method;
    struct __attribute__((packed)) {
        struct atom_common_table_header header;
        uint8_t workspace, parameters, code;
    } asic_init;
};
static_assert(sizeof(struct rom) <= VBIOS_BYTES, "the ROM is too small");

void vbios_write(struct gpu *gpu)
{
    const struct rom rom = {
        .signature = {0x55, 0xaa},
        .blocks = VBIOS_BYTES / ROM_BLOCK_BYTES,
        .pci_data_offset = AT(pci_data),
        .atom_signature = " 761295520",
        .atom_header_offset = AT(atom_header),
        .part_number = "113-EMULATED-001",
        .pci_data = {"PCIR", PCI_VENDOR_AMD, gpu->chip->device_id, .length = 24,
                     .class_code[2] = gpu->chip->class_code >> 16, .blocks = VBIOS_BYTES / ROM_BLOCK_BYTES,
                     .code_type = 3 /* EFI, so that the guest's own BIOS does not run it */, .last_image = 0x80},
        .atom_header = {HEADER(atom_header, 2, 2), "ATOM", .masterhwfunction_offset = AT(commands),
                        .masterdatatable_offset = AT(data)},
        .commands = {HEADER(commands, 2, 1), {.asic_init = AT(asic_init)}},
        .data = {HEADER(data, 2, 1),
                 {.firmwareinfo = AT(firmware_info),
                  .indirectioaccess = AT(indirect_io),
                  .umc_info = AT(umc_info),
                  .vram_info = AT(vram_info),
                  .gfx_info = AT(gfx_info),
                  .smc_dpm_info = AT(dpm_info)}},
        .firmware_info = {HEADER(firmware_info, 3, 4), .firmware_revision = 1, .bootup_sclk_in10khz = 50000,
                          .bootup_mclk_in10khz = 90000, .bios_scratch_reg_startaddr = 0x4c,
                          .fw_reserved_size_in_kb = 4096},
        .umc_info = {HEADER(umc_info, 4, 0), .vram_type = ATOM_DGPU_VRAM_TYPE_HBM3, .channel_num = 32,
                     .channel_width = 6},
        .vram_info = {HEADER(vram_info, 3, 0), .memory_type = ATOM_DGPU_VRAM_TYPE_GDDR6, .channel_num = 24,
                      .channel_width = 4},
        .gfx_info = {HEADER(gfx_info, 3, 0), .golden_tsc_count_lower_refclk = 10000 /* in 10 kHz */},
        .dpm_info = {HEADER(dpm_info, 5, 0)},
        .asic_init = {HEADER(asic_init, 2, 1), .code = ATOM_END_OF_TABLE},
    };

    memcpy(gpu->vbios, &rom, sizeof(rom));
}
