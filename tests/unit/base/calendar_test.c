/* Times are read as people type them, in a zone whose clocks change on 28 March and 31 October 2027. */
#include "common/base/calendar.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <cmocka.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define NOW UINT64_C(1799839830000) /* Wednesday 2027-01-13 12:30:30 there */
#define HOUR UINT64_C(3600000)

/* `meaning` is the local time, or a part of the error. */
struct spelling {
    const char *text, *meaning;
};

static void expect(const struct spelling *spelling, int result, uint64_t at, const struct error *error)
{
    struct time_text shown = time_format(at, 0);
    const char *got = result < 0 ? error->text : shown.text;

    if (!strstr(got, spelling->meaning))
        fail_msg("'%s' gave \"%s\", not \"%s\"", spelling->text, got, spelling->meaning);
}

static void starts(void **state)
{
    static const struct spelling spellings[] = {
        {"14:00", "2027-01-13 14:00"},
        {" 2 PM ", "2027-01-13 14:00"},
        {"2:30p.m.", "2027-01-13 14:30"},
        {"12:30", "2027-01-13 12:30"},
        {"now", "2027-01-13 12:30"},
        {"in 2h", "2027-01-13 14:30"},
        {"midnight", "2027-01-14 00:00"},
        {"tomorrow 12am", "2027-01-14 00:00"},
        {"tomorrow noon", "2027-01-14 12:00"},
        {"Tomorrow at 9:00", "2027-01-14 09:00"},
        {"9am tomorrow", "2027-01-14 09:00"},
        {"monday 9:00", "2027-01-18 09:00"},
        {"wed 9:00", "2027-01-20 09:00"},
        {"wed 13:00", "2027-01-13 13:00"},
        {"2027-01-15 09:00", "2027-01-15 09:00"},
        {"2027-01-15T09:00", "2027-01-15 09:00"},
        {"2027-01-15T09:00:00Z", "2027-01-15 10:00"},
        {"2027-01-15T09:00:00-05:00", "2027-01-15 15:00"},
        {"2027-01-15", "2027-01-15 00:00"},
        {"15th jan 9am", "2027-01-15 09:00"},
        {"Jan 2, 9:00", "2028-01-02 09:00"},
        {"2027-07-01 09:00", "2027-07-01 09:00"},
        {"2027-07-01 09:00 UTC", "2027-07-01 11:00"},
        {"2027-10-31 02:30 +0200", "2027-10-31 02:30"},
        {"9:00", "say tomorrow 9:00"},
        {"today 9:00", "has passed"},
        {"2026-01-15", "has passed"},
        {"25:00", "no such time"},
        {"14:60", "no such time"},
        {"2027-02-29", "no such day"},
        {"2027-15-01", "no such day"},
        {"0001-01-01", "year"},
        {"2027-03-28 02:30", "clocks go forward"},
        {"2027-10-31 02:30", "put +0200"},
        {"", "not a time"},
        {"14", "not a time"},
        {"13pm", "not a time"},
        {"01/02/2027", "not a time"},
        {"13:00-14:00", "not a time"},
        {"monday tuesday", "not a time"},
    };
    struct error error;

    (void)state;
    for (size_t i = 0; i < COUNT(spellings); i++) {
        uint64_t at = 0;
        int result = time_parse_start(spellings[i].text, NOW, &at, &error);

        expect(&spellings[i], result, at, &error);
    }
}

static void ends_follow_their_start(void **state)
{
    static const struct spelling spellings[] = {
        {"17:00", "2027-01-14 17:00"},  {"9:00", "2027-01-15 09:00"},          {"tomorrow 17:00", "2027-01-14 17:00"},
        {"friday", "2027-01-16 00:00"}, {"thursday 9:00", "2027-01-21 09:00"}, {"tomorrow 9:00", "not after the start"},
        {"yesterday", "has passed"},
    };
    struct error error;

    (void)state;
    for (size_t i = 0; i < COUNT(spellings); i++) {
        uint64_t at = 0;
        int result = time_parse_end(spellings[i].text, NOW, NOW + 24 * HOUR, &at, &error);

        expect(&spellings[i], result, at, &error);
    }
}

static void the_past(void **state)
{
    static const struct spelling spellings[] = {
        {"9:00", "2027-01-13 09:00"},       {"14:00", "2027-01-12 14:00"},     {"monday", "2027-01-11 00:00"},
        {"wednesday", "2027-01-13 00:00"},  {"yesterday", "2027-01-12 00:00"}, {"dec 24", "2026-12-24 00:00"},
        {"2028-01-01", "2028-01-01 00:00"},
    };
    struct error error;
    uint64_t at = 0, end = 0;

    (void)state;
    for (size_t i = 0; i < COUNT(spellings); i++) {
        int result = time_parse_past(spellings[i].text, NOW, false, &at, &error);

        expect(&spellings[i], result, at, &error);
    }
    assert_int_equal(time_parse_past("2027-03-28", NOW, false, &at, &error), 0);
    assert_int_equal(time_parse_past("2027-03-28", NOW, true, &end, &error), 0);
    assert_int_equal(end - at, 23 * HOUR);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(starts),
        cmocka_unit_test(ends_follow_their_start),
        cmocka_unit_test(the_past),
    };

    setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
