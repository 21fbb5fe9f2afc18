/* The input is something that a person typed: a duration, a time, a size, an address, a mode, a list of GPUs or a note.
 */
#include "client/ipc/gpu_names.h"
#include "common/base/calendar.h"
#include "common/base/escape.h"
#include "common/base/gfx_target.h"
#include "common/base/quantity.h"
#include "common/base/scope.h"
#include "common/probe/partition_modes.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

static void read_quantities(const char *text)
{
    uint64_t value, again;

    if (duration_parse(text, &value) == 0) {
        CHECK(value <= DURATION_MAX || value == DURATION_FOREVER);
        CHECK(duration_parse(duration_format(value).text, &again) != -EINVAL);
    }
    if (size_parse(text, &value) == 0)
        CHECK(size_parse(size_format(value).text, &again) != -EINVAL);
}

static void read_times(const char *text)
{
    const uint64_t now = 1806190200000; /* ninety minutes before the clocks go forward */
    uint64_t start = now, at, again;
    struct error error;

    if (time_parse_start(text, now, &start, &error) == 0) {
        CHECK(start >= now);
        CHECK(time_parse_start(time_format(start, now).text, now, &again, &error) < 0 || start - again < 60000);
    }
    if (time_parse_end(text, now, start, &at, &error) == 0)
        CHECK(at > start);
    if (time_parse_past(text, now, false, &at, &error) == 0)
        CHECK(time_parse_past(text, now, true, &again, &error) == 0 && again >= at);
}

static void read_names(const char *text)
{
    char pci[PCI_ADDRESS_SIZE], again[PCI_ADDRESS_SIZE];
    char target[GFX_TARGET_SIZE], same[GFX_TARGET_SIZE];
    struct error error;
    struct partition_mode mode;
    char **names = NULL;
    size_t count = 0;

    if (pci_address_parse(text, pci) == 0)
        CHECK(pci_address_parse(pci, again) == 0 && strcmp(pci, again) == 0);
    if (partition_mode_parse(text, &mode) == 0)
        CHECK(mode.compute < COMPUTE_MODES && mode.memory <= MEMORY_MODE_MAX);
    if (gfx_target_parse(text, target, &error) == 0)
        CHECK(gfx_target_parse(target, same, &error) == 0 && strcmp(target, same) == 0);
    gpu_names_add(&names, &count, text);
    gpu_names_free(names, count);
}

static void escape(const char *text)
{
    AUTO_FREE char *once = text_escaped(text);
    AUTO_FREE char *twice = once ? text_escaped(once) : NULL;
    char cut[16];

    CHECK(allocation_has_failed() || (once && twice && strcmp(once, twice) == 0 && !strchr(once, '\n')));
    text_check(once);
    text_escape(cut, sizeof(cut), text);
    text_check(cut);
}

void fuzz_start(void)
{
    setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1);
}

void fuzz_one(struct input input)
{
    AUTO_FREE char *text = strndup(input.size ? (const char *)input.bytes : "", input.size);

    CHECK(text);
    read_quantities(text);
    read_times(text);
    read_names(text);
    escape(text);
}
