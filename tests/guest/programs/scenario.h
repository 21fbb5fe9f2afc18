/* For a client whose command line names the scenarios to run: its table, and its checks. */
#pragma once

#include <err.h>
#include <gpuvalet.h>
#include <stddef.h>
#include <string.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : errx(1, "%s:%d: %s (%s)", __FILE__, __LINE__, #condition, gpuvalet_error()))
#define OK(call) CHECK((call) == 0)
#define REFUSED(call, error, words) CHECK((call) == -(error) && strstr(gpuvalet_error(), words))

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
