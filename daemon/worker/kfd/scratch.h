/* Scratch memory holds what a work-item keeps outside its registers: spills, local arrays and the call stack. Each AQL
 * queue has its own, with a slot for each wave that may run at once; fewer slots only let fewer waves run.
 *
 * At a packet that needs more than the queue has, the firmware lets the earlier work finish, puts a code in the queue's
 * inactive signal, and waits until that is cleared. Only then may the memory change, as in AMD's runtime. */
#pragma once

#include "daemon/worker/kfd/compute_shape.h"
#include "proto/ring/aql.h"

enum {
    SCRATCH_WAVE_MAX = 8191 << 10 /* what COMPUTE_TMPRING_SIZE can say on every GPU */
};

struct scratch_layout {
    uint32_t wave_size; /* in bytes */
    uint32_t waves_per_engine;
    uint64_t size;
};

/* As many slots as the GPU can use and `budget` bytes hold, but always enough for the largest workgroup on each shader
 * engine. `wave_size` is from 1 to SCRATCH_WAVE_MAX. */
struct scratch_layout scratch_plan(const struct compute_shape *shape, uint32_t wave_size, uint64_t budget);

/* Gives the queue that memory, and lets the firmware go on. */
void scratch_install(struct aql_pointers *pointers, const struct compute_shape *shape,
                     const struct scratch_layout *layout, uint64_t address);

/* Whether the code in an inactive signal asks for scratch memory. Any other is an error. */
bool scratch_is_wanted(int64_t code);
