/* Dates and times as people type and read them, in the local time zone: "14:00", "2pm", "tomorrow 9:00", "monday 9am",
 * "15 jan", "2027-01-15 09:00", "2027-01-15T09:00+01:00", "in 2h" and "now". Times are milliseconds since 1970.
 *
 * Each parser returns 0, or with `error` filled in -EINVAL for text that is no time and -ERANGE for a time that has
 * passed, does not exist or exists twice. The message quotes the text and leaves the option's name to the caller. */
#pragma once

#include "common/base/error.h"

#include <stdbool.h>
#include <stdint.h>

#define TIME_EXAMPLES "14:00, 2pm, tomorrow 9:00, monday 9:00 or 2027-01-15 09:00"

/* A time from `now` on. A time alone is today's, a weekday is the next one, and a day alone means its beginning. */
int time_parse_start(const char *text, uint64_t now, uint64_t *at, struct error *error);

/* A time after `start`. A time alone or a weekday is the first one after `start`, and a day alone means its end. */
int time_parse_end(const char *text, uint64_t now, uint64_t start, uint64_t *at, struct error *error);

/* A time alone or a weekday is the latest one up to `now`. A day alone means its beginning, or its end if `day_end`.
 * A date in the future is accepted. */
int time_parse_past(const char *text, uint64_t now, bool day_end, uint64_t *at, struct error *error);

struct time_text {
    char text[32];
};

/* "14:05", with the date unless `at` is on the same day as `now`. */
struct time_text time_format(uint64_t at, uint64_t now);
