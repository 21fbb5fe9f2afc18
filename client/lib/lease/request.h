#pragma once

#include "client/ipc/error.h"

struct gpuvalet_request {
    Wire__Acquire acquire; /* all but the kind; it owns its strings */
};

/* Appends the names in a list such as "0,2-3". Only the daemon knows what each means. */
int gpu_names_add(char ***names, size_t *count, const char *list);
void gpu_names_free(char **names, size_t count);

int power_level_to_wire(enum gpuvalet_power level, Wire__PowerLevel *wire);
