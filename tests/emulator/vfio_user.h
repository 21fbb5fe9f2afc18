/* The link to QEMU. */
#ifndef EMULATOR_VFIO_USER_H
#define EMULATOR_VFIO_USER_H

#include "tests/emulator/gpu.h"

void vfio_user_listen(struct gpu *gpu, struct event_base *loop);

/* The guest's memory at a physical address, and how many bytes follow there. NULL where it has none. */
uint8_t *guest_memory(const struct gpu *gpu, uint64_t address, uint64_t *left);

void send_msi(const struct gpu *gpu);

#endif
