/* The table of a client whose command line names the scenarios to run. */
#pragma once

#include <err.h>
#include <stddef.h>
#include <string.h>

struct scenario {
    const char *name;
    void (*run)(void);
};

static inline void run_scenario(const struct scenario *scenarios, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(scenarios[i].name, name) == 0) {
            scenarios[i].run();
            return;
        }
    }
    errx(64, "there is no scenario %s", name);
}
