/* The EEPROM in which the driver keeps its table of bad pages, on the power controller's I2C bus. It outlasts resets
 * and the driver. */
#include <string.h>

#include "mi300x.h"
#include "tests/emulator/memory.h"

#include "smu13_driver_if_v13_0_6.h"

#define EEPROM_BYTES (256 * KIB)
#define FIRST_I2C_ADDRESS 0x54 /* EEPROM_I2C_MADDR_4; each further address is another 64 KiB */
#define OFFSET_BYTES 2

/* From amdgpu_ras_eeprom.c. */
#define TABLE_SIGNATURE 0x414d4452
#define TABLE_VERSION 0x21000
#define FIRST_RECORD (20 + 256)

/* Linux 6.12 takes a blank EEPROM for a table of an unknown version, so this one starts with an empty table. */
void eeprom_init(struct gpu *gpu)
{
    const uint32_t header[] = {TABLE_SIGNATURE, TABLE_VERSION, FIRST_RECORD, FIRST_RECORD};
    uint8_t *checksum;

    gpu->eeprom = zeroed(EEPROM_BYTES);
    memcpy(gpu->eeprom, header, sizeof(header));
    checksum = &gpu->eeprom[sizeof(header)];
    for (size_t i = 0; i < sizeof(header); i++)
        *checksum -= gpu->eeprom[i];
}

/* Two bytes of offset are written, and then the data is written or read (__amdgpu_eeprom_xfer). */
void eeprom_transfer(struct gpu *gpu)
{
    SwI2cRequest_t request;
    SwI2cCmd_t *bytes = request.SwI2cCmds;

    kernel_read(gpu, gpu->smu.table, &request, sizeof(request));
    unsigned segment = (request.SlaveAddress >> 1) - FIRST_I2C_ADDRESS;
    if (!gpu->eeprom || gpu->faults.eeprom_silent || segment >= EEPROM_BYTES >> 16)
        return;

    size_t at = segment << 16 | bytes[0].ReadWriteData << 8 | bytes[1].ReadWriteData;
    for (unsigned i = OFFSET_BYTES; i < request.NumCmds && i < COUNT(request.SwI2cCmds); i++, at++) {
        if (bytes[i].CmdConfig & CMDCONFIG_READWRITE_MASK)
            gpu->eeprom[at % EEPROM_BYTES] = bytes[i].ReadWriteData;
        else
            bytes[i].ReadWriteData = gpu->eeprom[at % EEPROM_BYTES];
    }
    kernel_write(gpu, gpu->smu.table, &request, sizeof(request));
}
