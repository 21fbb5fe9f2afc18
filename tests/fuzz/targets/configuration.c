/* The input is gpuvalet.conf. It is refused with a reason, or what --check-config prints of it means the same. */
#include "common/base/scope.h"
#include "daemon/config/config.h"
#include "daemon/config/load.h"
#include "daemon/config/print.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

static struct config config;

/* Returns the settings as they are printed, or NULL. */
static char *understand(const void *bytes, size_t size, struct error *error)
{
    AUTO_CLOSE int file = fuzz_file(bytes, size);
    char path[32];
    char *printed;

    TEXT_FORMAT(path, "/proc/self/fd/%d", file);
    if (config_load(path, true, &config, error) < 0) {
        CHECK(strstr(error->text, path) || allocation_has_failed());
        return NULL;
    }
    FILE *out = open_memstream(&printed, &size);
    config_print(&config, out);
    fclose(out);
    return printed;
}

void fuzz_start(void)
{
    users_forbid(true);
}

void fuzz_one(struct input input)
{
    struct error error;
    AUTO_FREE char *first = understand(input.bytes, input.size, &error);
    AUTO_FREE char *second = first ? understand(first, strlen(first), &error) : NULL;

    if (!first || allocation_has_failed())
        return;
    /* A long list prints as a line that is too long to be read. */
    CHECK(second ? strcmp(first, second) == 0 : strstr(error.text, "characters") != NULL);
}
