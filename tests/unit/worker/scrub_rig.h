/* The worker's runner and memory, for a GPU that is the shader interpreter on this process's own address space. */
#pragma once

#include "daemon/worker/kfd/kfd.h"
#include "tests/emulator/shader/shader.h"

extern struct bench {
    struct kfd_gpu kfd;
    struct shader_chip *chip;
    /* Called before each launch, between its slices, and after the last. */
    void (*on_launch)(const char *kernel, struct shader_launch *launch);
    void (*on_slice)(struct job *job);
    void (*on_end)(struct job *job);
} bench;

/* Every gfx_target_version from Vega on that a driver reports, and the chip that stands for it. A zero ends it. */
extern const struct bench_target {
    uint32_t version;
    enum isa isa;
} bench_targets[];

/* Replaces the one before, with the first target that has the layout's chip. */
void bench_use(const struct shader_layout *layout);

void bench_use_target(const struct shader_layout *layout, uint32_t version);

void bench_free(void);
