/* Between the sweep shader and the code that launches it. */
#pragma once

#include <stdint.h>

enum {
    SWEEP_UNIT_ITEMS = 1024, /* of sweep_unit, whose one workgroup takes a whole compute unit */
    SWEEP_SMALL_WAVES = 8,   /* in a workgroup of sweep_low or sweep_high */
    SWEEP_LDS_STRIDE = SWEEP_UNIT_ITEMS * 16,
    SWEEP_GRANULE = 16, /* scalar registers that gfx9 allocates together */
};

/* Scalar registers get, and are searched for, the word negated. So no copy that a search holds can pass for a find. */
struct sweep_arguments {
    uint32_t sought; /* 0 for no search */
    uint32_t word;
    uint32_t lds_size;
    uint32_t height;  /* a workgroup that begins below this granule or wave slot stays until *release is set */
    uint64_t waves;   /* the address of a report for each wave */
    uint64_t release; /* the address of a word */
};

struct sweep_wave {
    /* These three are read after the registers were filled. */
    uint32_t hardware_id, allocation; /* HW_ID or HW_ID1, and GPR_ALLOC */
    uint32_t xcc;                     /* XCC_ID, or on gfx1250 the message that names the engine and the XCC */
    uint32_t lds_found, vectors_found, scalars_found;
    uint32_t vectors; /* how many it fills, with accumulators */
    uint32_t scalars; /* likewise. It is set once the whole workgroup is resident */
};
