/* gpuvalet_request: an Acquire message under construction. It owns its strings, and taking a lease does not change it.
 */
#pragma once

#include "client/ipc/error.h"
#include "client/lib/include/gpuvalet.h"

struct gpuvalet_request {
    Wire__Acquire acquire; /* all but the kind and the token */
    Wire__Behalf external; /* acquire.behalf points here once a key is set */
    Wire__Pod pod;         /* external.kubernetes points here once a pod is set */
};

int power_level_to_wire(enum gpuvalet_power level, Wire__PowerLevel *wire);
