/* Between the scrub shader and the code that launches it. */
#pragma once

#include <stdint.h>

enum {
    SCRUB_UNIT_ITEMS = 1024, /* of scrub_unit, whose one workgroup takes a whole compute unit */
    SCRUB_SMALL_WAVES = 8,   /* in a workgroup of scrub_low or scrub_high */
    SCRUB_LDS_STRIDE = SCRUB_UNIT_ITEMS * 16,
    SCRUB_GRANULE = 16, /* scalar registers that gfx9 allocates together */
};

/* Scalar registers are filled with, and searched for, the negated word. Otherwise the search would count its own copy
 * of `sought`. */
struct scrub_arguments {
    uint32_t sought; /* 0 for no search */
    uint32_t word;
    uint32_t lds_size;
    uint32_t height;  /* a workgroup that begins below this granule or wave slot stays until *release is set */
    uint64_t waves;   /* the address of a report for each wave */
    uint64_t release; /* the address of a word */
};

struct scrub_wave {
    /* These three are read after the registers were filled. */
    uint32_t hardware_id, allocation; /* HW_ID or HW_ID1, and GPR_ALLOC */
    uint32_t xcc;                     /* XCC_ID, or on gfx1250 the message that names the engine and the XCC */
    uint32_t lds_found, vectors_found, scalars_found;
    uint32_t vectors; /* how many it fills, with accumulators */
    uint32_t scalars; /* likewise. It is set once the whole workgroup is resident */
};
