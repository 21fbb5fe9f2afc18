/* What the driver reads before it runs anything: the BIOS, the discovery table and the firmware files. */
#ifndef EMULATOR_TABLES_H
#define EMULATOR_TABLES_H

#include "tests/emulator/gpu.h"

#define FIRMWARE_IMAGE_OFFSET 256
#define FIRMWARE_IMAGE_BYTES 4096

struct common_firmware_header;

void vbios_write(struct gpu *gpu);
void discovery_write(struct gpu *gpu);

/* Writes firmware/NAME. `header` is one of amdgpu_ucode.h's, with its versions and its own fields set. */
void firmware_write(const char *name, const void *header, size_t header_bytes);

/* For the PSP's files, which list their parts. They share the image evenly, and each repeats its own version. */
struct firmware_part {
    uint32_t type, version;
};
void firmware_write_package(const char *name, const struct firmware_part *parts, unsigned count);

#endif
