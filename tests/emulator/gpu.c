/* The GPU as a whole: power-on and reset. */
#include "tests/emulator/gpu.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tests/emulator/blocks/tables.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/pci.h"
#include "tests/emulator/queues/queue.h"
#include "tests/emulator/registers.h"

struct gpu *gpus[MOST_GPUS];
unsigned gpu_count;

void *zeroed(size_t bytes)
{
    void *memory = calloc(1, bytes);

    if (!memory)
        err(1, "calloc");
    return memory;
}

uint64_t nanoseconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 * MILLISECONDS + now.tv_nsec;
}

/* 100 MHz */
uint64_t gpu_clock(void)
{
    return nanoseconds() / 10;
}

/* VRAM, LDS, shader registers and the partitioning stay as they are: nothing promises that a reset clears them. */
void gpu_reset(struct gpu *gpu)
{
    queues_reset(gpu);
    registers_reset(gpu);
    memset(gpu->partitions, 0, sizeof(gpu->partitions));
    memset(&gpu->psp, 0, sizeof(gpu->psp));
    gpu->mec_loaded = 0;
    gpu->chip->reset(gpu);
    discovery_write(gpu);
}

void gpu_power_on(struct gpu *gpu, struct event_base *loop)
{
    pci_init(gpu);
    vbios_write(gpu);
    vram_init(gpu);
    queues_init(gpu, loop);
    gpu->shaders = shader_chip_new(&gpu->chip->layout);
    gpu->chip->attach(gpu);
    gpu_reset(gpu);
}
