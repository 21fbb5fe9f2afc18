#include "daemon/worker/code/target.h"

#include "common/base/scope.h"

#include <string.h>

enum {
    MACHINE_MASK = 0xff,
    XNACK_SHIFT = 8,
    SRAM_ECC_SHIFT = 10,
    FEATURE_MASK = 3,
    FEATURE_OFF = 2,
    FEATURE_ON = 3,
};

static const char *const machines[] = {
    [0x2c] = "gfx900",  [0x2d] = "gfx902",  [0x2e] = "gfx904",  [0x2f] = "gfx906",  [0x30] = "gfx908",
    [0x32] = "gfx90c",  [0x33] = "gfx1010", [0x34] = "gfx1011", [0x35] = "gfx1012", [0x36] = "gfx1030",
    [0x37] = "gfx1031", [0x38] = "gfx1032", [0x39] = "gfx1033", [0x3d] = "gfx1035", [0x3e] = "gfx1034",
    [0x3f] = "gfx90a",  [0x40] = "gfx940",  [0x41] = "gfx1100", [0x42] = "gfx1013", [0x43] = "gfx1150",
    [0x44] = "gfx1103", [0x45] = "gfx1036", [0x46] = "gfx1101", [0x47] = "gfx1102", [0x48] = "gfx1200",
    [0x49] = "gfx1250", [0x4a] = "gfx1151", [0x4b] = "gfx941",  [0x4c] = "gfx942",  [0x4e] = "gfx1201",
    [0x4f] = "gfx950",  [0x55] = "gfx1152", [0x57] = "gfx1154", [0x58] = "gfx1153", [0x5d] = "gfx1170",
    [0x5e] = "gfx1171",
};

static const struct family {
    const char *name;
    uint32_t machine;
    uint32_t first, last; /* gfx_target_version */
} families[] = {
    {"gfx9-generic", 0x51, 90000, 90006},      {"gfx9-generic", 0x51, 90012, 90012},
    {"gfx10-1-generic", 0x52, 100100, 100103}, {"gfx10-3-generic", 0x53, 100300, 100306},
    {"gfx11-generic", 0x54, 110000, 110504},   {"gfx12-generic", 0x59, 120000, 120001},
    {"gfx9-4-generic", 0x5f, 90402, 90500},    {"gfx11-7-generic", 0x62, 110700, 110701},
};

static int check_machine(uint32_t machine, const struct compute_shape *shape, struct error *error)
{
    const char *name = machine < COUNT_OF(machines) && machines[machine] ? machines[machine] : "another GPU";

    if (strcmp(name, shape->target) == 0)
        return 0;
    for (const struct family *family = families; family < families + COUNT_OF(families); family++) {
        if (family->machine != machine)
            continue;
        if (shape->gfx_target_version >= family->first && shape->gfx_target_version <= family->last)
            return 0;
        name = family->name;
    }
    return error_set(error, -ENOEXEC, "the code object is for %s, and the GPU is a %s: compile it with -mcpu=%s", name,
                     shape->target, shape->target);
}

int code_target_check(uint32_t flags, const struct compute_shape *shape, struct error *error)
{
    uint32_t sram_ecc = flags >> SRAM_ECC_SHIFT & FEATURE_MASK;
    int r = check_machine(flags & MACHINE_MASK, shape, error);

    if (r < 0)
        return r;
    if ((flags >> XNACK_SHIFT & FEATURE_MASK) == FEATURE_ON)
        return error_set(error, -ENOEXEC, "the code object needs XNACK, which is always off here: drop its :xnack+");
    if (sram_ecc == (shape->sram_ecc ? FEATURE_OFF : FEATURE_ON))
        return error_set(error, -ENOEXEC, "the GPU has SRAM ECC %s, unlike the code object: drop its :sramecc%c",
                         shape->sram_ecc ? "on" : "off", shape->sram_ecc ? '-' : '+');
    return 0;
}
