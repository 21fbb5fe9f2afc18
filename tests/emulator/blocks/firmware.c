/* Firmware files: a real header, and an image that only repeats its version. The driver never looks inside. */
#include <err.h>
#include <stdio.h>
#include <string.h>

#include "tests/emulator/blocks/tables.h"

#include "amdgpu_ucode.h"

static void write_file(const char *name, const void *header, size_t header_bytes, const struct firmware_part *parts,
                       unsigned count)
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
    for (size_t at = 0; count && at < FIRMWARE_IMAGE_BYTES; at += 4)
        content.words[(FIRMWARE_IMAGE_OFFSET + at) / 4] = parts[at * count / FIRMWARE_IMAGE_BYTES].version;
    snprintf(path, sizeof(path), "firmware/%s", name);
    FILE *file = fopen(path, "w");
    if (!file || !fwrite(&content, sizeof(content), 1, file) || fclose(file))
        err(1, "%s", path);
}

void firmware_write(const char *name, const void *header, size_t header_bytes)
{
    const struct common_firmware_header *common = header;

    write_file(name, header, header_bytes, &(struct firmware_part){.version = common->ucode_version}, 1);
}

/* ta_firmware_header_v2_0 has the same layout. */
void firmware_write_package(const char *name, const struct firmware_part *parts, unsigned count)
{
    union {
        struct psp_firmware_header_v2_0 package;
        uint8_t bytes[FIRMWARE_IMAGE_OFFSET];
    } header = {.bytes = {0}};

    header.package.header =
        (struct common_firmware_header){.header_version_major = 2, .ucode_version = count ? parts[0].version : 0};
    header.package.psp_fw_bin_count = count;
    for (unsigned i = 0; i < count; i++)
        header.package.psp_fw_bin[i] = (struct psp_fw_bin_desc){
            parts[i].type, parts[i].version, i * FIRMWARE_IMAGE_BYTES / count, FIRMWARE_IMAGE_BYTES / count};
    write_file(name, &header, sizeof(header), parts, count);
}
