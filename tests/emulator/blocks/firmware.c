/* Firmware files: a real header, and an image that only repeats its version. The driver never looks inside. */
#include <err.h>
#include <stdio.h>
#include <string.h>

#include "tests/emulator/blocks/tables.h"

#include "amdgpu_ucode.h"

void firmware_write(const char *name, const void *header, size_t header_bytes)
{
    union {
        struct common_firmware_header common;
        uint32_t words[(FIRMWARE_IMAGE_OFFSET + FIRMWARE_IMAGE_BYTES) / 4];
    } content = {.words = {0}};
    char path[64];

    memcpy(&content, header, header_bytes);
    content.common.size_bytes = sizeof(content);
    content.common.header_size_bytes = header_bytes;
    content.common.ucode_array_offset_bytes = FIRMWARE_IMAGE_OFFSET;
    content.common.ucode_size_bytes = FIRMWARE_IMAGE_BYTES;
    for (size_t i = FIRMWARE_IMAGE_OFFSET / 4; i < COUNT(content.words); i++)
        content.words[i] = content.common.ucode_version;
    snprintf(path, sizeof(path), "firmware/%s", name);
    FILE *file = fopen(path, "w");
    if (!file || !fwrite(&content, sizeof(content), 1, file) || fclose(file))
        err(1, "%s", path);
}

/* ta_firmware_header_v2_0 has the same layout. */
void firmware_write_package(const char *name, uint32_t type, uint32_t version)
{
    union {
        struct psp_firmware_header_v2_0 package;
        uint8_t bytes[sizeof(struct psp_firmware_header_v2_0) + sizeof(struct psp_fw_bin_desc)];
    } header = {.bytes = {0}};

    header.package.header = (struct common_firmware_header){.header_version_major = 2, .ucode_version = version};
    header.package.psp_fw_bin_count = type != 0;
    header.package.psp_fw_bin[0] = (struct psp_fw_bin_desc){type, version, 0, FIRMWARE_IMAGE_BYTES};
    firmware_write(name, &header, sizeof(header));
}
