/* Durations and sizes are read as people type them, and printed rounded. */
#include "common/base/quantity.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define GIB (UINT64_C(1) << 30)

struct spelling {
    const char *text;
    uint64_t value;
};

typedef int parser(const char *, uint64_t *);

static void expect(parser *parse, const char *text, int error, uint64_t expected)
{
    uint64_t value = 77;
    int result = parse(text, &value);

    if (result != error || value != (error ? 77 : expected))
        fail_msg("\"%s\" gave %d and %ju", text, result, (uintmax_t)value);
}

static void durations_as_typed(void **state __attribute__((unused)))
{
    static const struct spelling good[] = {
        {"2h", 7200000},
        {"90min", 5400000},
        {"1h30m", 5400000},
        {"1.5h", 5400000},
        {"2 hours", 7200000},
        {" 1H 30M ", 5400000},
        {".5s", 500},
        {"250ms", 250},
        {"1w", 604800000},
        {"3 Days", 259200000},
        {"0", 0},
        {"0s", 0},
        {"0.0001s", 1},
        {"Forever", DURATION_FOREVER},
        {"infinity", DURATION_FOREVER},
    };
    static const char *const bad[] = {"",      " ",          "90",     "1h30", "h",         "-1h",  "+1h",
                                      "1,5h",  "1.h",        "1:30",   "1e3s", "2 months",  "1h1h", "30m1h",
                                      "0x10s", "forever 1h", "1.2.3h", "2h!",  "0.0000001h"};

    for (size_t i = 0; i < COUNT(good); i++)
        expect(duration_parse, good[i].text, 0, good[i].value);
    for (size_t i = 0; i < COUNT(bad); i++)
        expect(duration_parse, bad[i], -EINVAL, 0);
    expect(duration_parse, "99999999999999999999999s", -ERANGE, 0);
    expect(duration_parse, "18446744073709551615ms", -ERANGE, 0);
    expect(duration_parse, "40000d", -ERANGE, 0);
}

static void sizes_as_typed(void **state __attribute__((unused)))
{
    static const struct spelling good[] = {
        {"16G", 16 * GIB},     {"16GiB", 16 * GIB}, {"16gb", 16 * GIB},
        {" 16 GB ", 16 * GIB}, {"512m", GIB / 2},   {"1.5G", GIB * 3 / 2},
        {"1T", 1024 * GIB},    {"4096B", 4096},     {"0", 0},
    };
    static const char *const bad[] = {"", "16", "G", "-1G", "1,5G", "1G512M", "16 gigs", "forever"};

    for (size_t i = 0; i < COUNT(good); i++)
        expect(size_parse, good[i].text, 0, good[i].value);
    for (size_t i = 0; i < COUNT(bad); i++)
        expect(size_parse, bad[i], -EINVAL, 0);
    expect(size_parse, "16777216T", -ERANGE, 0);
}

static void formats_round_and_carry(void **state __attribute__((unused)))
{
    static const struct spelling durations[] = {
        {"0s", 0},       {"250ms", 250},     {"1m", 59600},    {"1m30s", 90000},    {"10m", 610000},
        {"1h", 3599000}, {"1h30m", 5400000}, {"1d", 86399000}, {"2d3h", 183600000}, {"forever", DURATION_FOREVER},
    };
    static const struct spelling sizes[] = {
        {"0B", 0},
        {"1023B", 1023},
        {"1.5G", GIB * 3 / 2},
        {"1G", GIB - 1},
        {"192G", 192 * GIB - 4096},
        {"10G", 10 * GIB - 1},
        {"16777216T", UINT64_MAX},
    };

    for (size_t i = 0; i < COUNT(durations); i++)
        assert_string_equal(duration_format(durations[i].value).text, durations[i].text);
    for (size_t i = 0; i < COUNT(sizes); i++)
        assert_string_equal(size_format(sizes[i].value).text, sizes[i].text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(durations_as_typed),
        cmocka_unit_test(sizes_as_typed),
        cmocka_unit_test(formats_round_and_carry),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
