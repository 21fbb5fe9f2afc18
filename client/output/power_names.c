#include "client/output/power_names.h"

#include "client/output/output.h"

#include <strings.h>

enum gpuvalet_power power_level_named(const char *name)
{
    static const char *const words[] = {[GPUVALET_POWER_STANDARD] = "standard",
                                        [GPUVALET_POWER_MIN_SCLK] = "min_sclk",
                                        [GPUVALET_POWER_MIN_MCLK] = "min_mclk",
                                        [GPUVALET_POWER_PEAK] = "peak"};

    /* The driver's own names begin with "profile_". */
    for (enum gpuvalet_power level = GPUVALET_POWER_STANDARD; level <= GPUVALET_POWER_PEAK; level++)
        if (strcasecmp(name, words[level]) == 0 || strcasecmp(name, format("profile_%s", words[level])) == 0)
            return level;
    return GPUVALET_POWER_NONE;
}
