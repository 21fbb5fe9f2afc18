#include "common/base/calendar.h"

#include "common/base/quantity.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define SEPARATORS " \t,"
#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

enum {
    YEAR_FIRST = 1971, /* so that no time zone puts a time before 1970 */
    YEAR_LAST = 9998,
    ABBREVIATION_MIN = 3
};

enum day_form {
    DAY_ABSENT,
    DAY_RELATIVE, /* today, tomorrow, yesterday */
    DAY_OF_WEEK,
    DAY_OF_YEAR,
    DAY_DATE,
};

/* What the text says, before a calendar is consulted. */
struct typed {
    enum day_form form;
    int year, month, day; /* `day` is also the days from today, or the day of the week */
    bool has_time, has_seconds, has_offset;
    int hour, minute, second;
    int offset; /* seconds east of UTC */
};

/* The minute, second or day that a text names. */
struct span {
    uint64_t from, to;
};

static const char *const weekdays[] = {"sunday",   "monday", "tuesday",  "wednesday",
                                       "thursday", "friday", "saturday", NULL};
static const char *const months[] = {"january", "february",  "march",   "april",    "may",      "june", "july",
                                     "august",  "september", "october", "november", "december", NULL};
static const char *const near_days[] = {"yesterday", "today", "tomorrow", NULL};

/* Each take_ function moves *text past what it recognises, and leaves *text alone otherwise. */

static bool take_char(const char **text, const char *choices)
{
    bool found = **text && strchr(choices, **text);

    *text += found;
    return found;
}

static bool take_word(const char **text, const char *word)
{
    const char *start = *text + strspn(*text, SEPARATORS);
    size_t length = strlen(word);

    if (strncasecmp(start, word, length) != 0 || strspn(start + length, LETTERS) > 0)
        return false;
    *text = start + length;
    return true;
}

static bool take_name(const char **text, const char *const *names, int *index)
{
    const char *start = *text + strspn(*text, SEPARATORS);
    size_t length = strspn(start, LETTERS);

    for (int i = 0; length >= ABBREVIATION_MIN && names[i]; i++) {
        if (strncasecmp(start, names[i], length) == 0) {
            *index = i;
            *text = start + length;
            return true;
        }
    }
    return false;
}

static bool take_number(const char **text, size_t least_digits, size_t most_digits, int *number)
{
    size_t count = strspn(*text, DIGITS);

    if (count < least_digits || count > most_digits)
        return false;
    *number = (int)strtol(*text, NULL, 10);
    *text += count;
    return true;
}

static bool take_day_of_month(const char **text, int *day)
{
    const char *next = *text + strspn(*text, SEPARATORS);

    if (!take_number(&next, 1, 2, day) || *next == ':' || take_word(&next, "am") || take_word(&next, "pm"))
        return false;
    (void)(take_word(&next, "st") || take_word(&next, "nd") || take_word(&next, "rd") || take_word(&next, "th"));
    *text = next;
    return true;
}

/* "15 jan" or "jan 15", with or without a year. */
static bool take_named_date(const char **text, struct typed *typed)
{
    const char *next = *text;
    int month;

    if (take_name(&next, months, &month) ? !take_day_of_month(&next, &typed->day)
                                         : !take_day_of_month(&next, &typed->day) || !take_name(&next, months, &month))
        return false;
    typed->month = month + 1;
    next += strspn(next, SEPARATORS);
    typed->form = take_number(&next, 4, 4, &typed->year) ? DAY_DATE : DAY_OF_YEAR;
    *text = next;
    return true;
}

/* Only with the year first: 01/02 is January in one country and February in the next. */
static bool take_numeric_date(const char **text, struct typed *typed)
{
    const char *next = *text;

    if (!take_number(&next, 4, 4, &typed->year) || !take_char(&next, "-/") ||
        !take_number(&next, 1, 2, &typed->month) || !take_char(&next, "-/") || !take_number(&next, 1, 2, &typed->day))
        return false;
    if (next[0] && strspn(next + 1, DIGITS) > 0)
        take_char(&next, "Tt");
    typed->form = DAY_DATE;
    *text = next;
    return true;
}

static bool take_day(const char **text, struct typed *typed)
{
    if (take_name(text, near_days, &typed->day)) {
        typed->form = DAY_RELATIVE;
        typed->day--;
        return true;
    }
    if (take_name(text, weekdays, &typed->day)) {
        typed->form = DAY_OF_WEEK;
        return true;
    }
    return take_numeric_date(text, typed) || take_named_date(text, typed);
}

static bool take_offset(const char **text, struct typed *typed)
{
    const char *next = *text + strspn(*text, SEPARATORS);
    int sign = *next == '-' ? -1 : 1;
    int hours, minutes = 0;

    if (take_word(text, "z") || take_word(text, "utc") || take_word(text, "gmt"))
        return true;
    if (!take_char(&next, "+-"))
        return false;
    if (take_number(&next, 4, 4, &hours)) {
        minutes = hours % 100;
        hours /= 100;
    } else if (!take_number(&next, 2, 2, &hours) || !take_char(&next, ":") || !take_number(&next, 2, 2, &minutes)) {
        return false;
    }
    /* No zone is further from UTC, and "9:00-17:00" is no offset. */
    if (hours > 14 || minutes > 59)
        return false;
    typed->offset = sign * (hours * 3600 + minutes * 60);
    *text = next;
    return true;
}

/* A number alone could be an hour, a day or a length, and is not taken. */
static bool take_clock(const char **text, struct typed *typed)
{
    const char *next = *text;
    int hour, minute = 0, second = 0;

    if (!take_number(&next, 1, 2, &hour))
        return false;
    bool has_minutes = take_char(&next, ":");
    if (has_minutes && !take_number(&next, 2, 2, &minute))
        return false;
    bool has_seconds = has_minutes && take_char(&next, ":");
    if (has_seconds && !take_number(&next, 2, 2, &second))
        return false;
    bool pm = take_word(&next, "pm") || take_word(&next, "p.m.");
    bool twelve_hour = pm || take_word(&next, "am") || take_word(&next, "a.m.");
    if (twelve_hour ? hour < 1 || hour > 12 : !has_minutes)
        return false;
    typed->hour = twelve_hour ? hour % 12 + (pm ? 12 : 0) : hour;
    typed->minute = minute;
    typed->second = second;
    typed->has_seconds = has_seconds;
    *text = next;
    return true;
}

static bool take_time(const char **text, struct typed *typed)
{
    if (take_word(text, "noon"))
        typed->hour = 12;
    else if (take_word(text, "midnight"))
        typed->hour = 24;
    else if (!take_clock(text, typed))
        return false;
    typed->has_time = true;
    /* Without a date, "9:00-11:00" is far more likely a range than a zone. */
    if (**text != '-' || typed->form == DAY_DATE)
        typed->has_offset = take_offset(text, typed);
    return true;
}

static bool read_words(const char *text, struct typed *typed)
{
    *typed = (struct typed){0};
    while (*(text += strspn(text, SEPARATORS)))
        if (!take_word(&text, "at") && !take_word(&text, "on") && (typed->has_time || !take_time(&text, typed)) &&
            (typed->form != DAY_ABSENT || !take_day(&text, typed)))
            return false;
    return typed->has_time || typed->form != DAY_ABSENT;
}

/* "now", "in 2h" or "+2h". */
static bool read_delay(const char *text, uint64_t *delay)
{
    *delay = 0;
    if (take_word(&text, "now"))
        return !text[strspn(text, SEPARATORS)];
    return (take_word(&text, "in") || take_char(&text, "+")) && duration_parse(text, delay) == 0 &&
           *delay != DURATION_FOREVER;
}

static struct tm local(uint64_t at)
{
    time_t seconds = (time_t)(at / 1000);
    struct tm fields = {0};

    localtime_r(&seconds, &fields);
    return fields;
}

/* Carries fields that are out of range into the next, with no time zone involved. */
static struct tm normalised(struct tm fields)
{
    (void)timegm(&fields);
    return fields;
}

/* The day that `typed` names. One that comes round again is taken near `base`, and then `turns` times later. */
static struct tm day_named(const struct typed *typed, uint64_t now, uint64_t base, int turns)
{
    uint64_t from = typed->form == DAY_RELATIVE ? now : base;
    struct tm near = local(from);

    if (typed->has_offset)
        near = normalised((struct tm){.tm_year = near.tm_year,
                                      .tm_mon = near.tm_mon,
                                      .tm_mday = near.tm_mday,
                                      .tm_hour = near.tm_hour,
                                      .tm_min = near.tm_min,
                                      .tm_sec = near.tm_sec - (int)near.tm_gmtoff + typed->offset});
    struct tm day = {.tm_year = near.tm_year, .tm_mon = near.tm_mon, .tm_mday = near.tm_mday};
    if (typed->form == DAY_ABSENT) {
        day.tm_mday += turns;
    } else if (typed->form == DAY_RELATIVE) {
        day.tm_mday += typed->day;
    } else if (typed->form == DAY_OF_WEEK) {
        day.tm_mday += (typed->day - near.tm_wday + 7) % 7 + 7 * turns;
    } else {
        day.tm_year = typed->form == DAY_DATE ? typed->year - 1900 : day.tm_year + turns;
        day.tm_mon = typed->month - 1;
        day.tm_mday = typed->day;
    }
    return normalised(day);
}

/* The earliest and the latest moment at which local clocks show `shown`. False if the clocks skip that time, and then
 * both are a moment next to the gap. */
static bool find_moments(struct tm shown, struct span *moments)
{
    bool found = false;

    for (int daylight = -1; daylight <= 1; daylight++) {
        struct tm guess = shown;

        guess.tm_isdst = daylight;
        uint64_t at = (uint64_t)mktime(&guess) * 1000;
        bool exact = guess.tm_mday == shown.tm_mday && guess.tm_hour == shown.tm_hour && guess.tm_min == shown.tm_min;
        if (daylight < 0 || (exact && !found))
            *moments = (struct span){at, at};
        else if (exact && at < moments->from)
            moments->from = at;
        else if (exact && at > moments->to)
            moments->to = at;
        found |= exact;
    }
    return found;
}

static uint64_t day_beginning(struct tm day, int days_later)
{
    struct span moments;

    day.tm_mday += days_later;
    find_moments(normalised(day), &moments);
    return moments.from;
}

/* Fills in `span` even when it fails, so that the caller can tell which occurrence was meant. */
static int place(const char *text, const struct typed *typed, struct tm day, struct span *span, struct error *error)
{
    struct span moments;
    char offset[8];
    bool exists = true;

    day.tm_hour = typed->hour;
    day.tm_min = typed->minute;
    day.tm_sec = typed->second;
    struct tm shown = normalised(day);
    if (typed->has_offset)
        moments.from = moments.to = (uint64_t)(timegm(&shown) - typed->offset) * 1000;
    else
        exists = find_moments(shown, &moments);
    *span = (struct span){moments.from,
                          typed->has_time ? moments.to + (typed->has_seconds ? 1000 : 60000) : day_beginning(day, 1)};

    if (typed->form >= DAY_OF_YEAR && (day.tm_mon != typed->month - 1 || day.tm_mday != typed->day))
        return error_set(error, -ERANGE, "there is no such day as '%s'; a date is written like 2027-01-15", text);
    if (typed->has_time && !exists)
        return error_set(error, -ERANGE, "there is no '%s': the clocks go forward then; choose another time", text);
    if (!typed->has_time || moments.from == moments.to)
        return 0;
    shown = local(moments.from);
    (void)strftime(offset, sizeof(offset), "%z", &shown);
    return error_set(error, -ERANGE, "'%s' comes twice, as the clocks go back; for the first, put %s after the time",
                     text, offset);
}

enum direction {
    STARTING,
    ENDING,
    LOOKING_BACK
};

static int resolve(const char *text, uint64_t now, uint64_t base, enum direction direction, struct span *span,
                   bool *whole_day, struct error *error)
{
    struct typed typed;
    uint64_t delay;

    *span = (struct span){0};
    *whole_day = false;
    if (read_delay(text, &delay)) {
        *span = (struct span){now + delay, now + delay + 1};
        return 0;
    }
    if (!read_words(text, &typed))
        return error_set(error, -EINVAL, "'%s' is not a time such as " TIME_EXAMPLES, text);
    if (typed.minute > 59 || typed.second > 59 || typed.hour * 3600 + typed.minute * 60 + typed.second > 24 * 3600)
        return error_set(error, -ERANGE, "there is no such time as '%s': a day runs from 0:00 to 23:59", text);
    if (typed.form == DAY_DATE && (typed.year < YEAR_FIRST || typed.year > YEAR_LAST))
        return error_set(error, -ERANGE, "the year of '%s' is not between %d and %d", text, YEAR_FIRST, YEAR_LAST);
    *whole_day = !typed.has_time;
    tzset();

    int r = place(text, &typed, day_named(&typed, now, base, 0), span, error);
    bool over = direction == ENDING && typed.has_time ? span->from <= base : span->to <= base;
    if (direction == LOOKING_BACK && span->from > base)
        r = place(text, &typed, day_named(&typed, now, base, -1), span, error);
    else if (direction != LOOKING_BACK && over && (direction == ENDING || typed.form != DAY_ABSENT))
        r = place(text, &typed, day_named(&typed, now, base, 1), span, error);
    else if (r == 0 && direction == STARTING && over)
        r = error_set(error, -ERANGE, "'%s' has passed: it is %s now; for the next one, say tomorrow %s", text,
                      time_format(now, now).text, text);
    return r;
}

static int has_passed(const char *text, uint64_t now, struct error *error)
{
    return error_set(error, -ERANGE, "'%s' has passed: it is %s now", text, time_format(now, 0).text);
}

int time_parse_start(const char *text, uint64_t now, uint64_t *at, struct error *error)
{
    struct span span;
    bool whole_day;
    int r = resolve(text, now, now, STARTING, &span, &whole_day, error);

    if (r < 0)
        return r;
    if (span.to <= now)
        return has_passed(text, now, error);
    *at = span.from > now ? span.from : now;
    return 0;
}

int time_parse_end(const char *text, uint64_t now, uint64_t start, uint64_t *at, struct error *error)
{
    struct span span;
    bool whole_day;
    int r = resolve(text, now, start, ENDING, &span, &whole_day, error);
    uint64_t end = whole_day ? span.to : span.from;

    if (r < 0)
        return r;
    if (end <= now)
        return has_passed(text, now, error);
    if (end <= start)
        return error_set(error, -ERANGE, "'%s' is not after the start, %s", text, time_format(start, now).text);
    *at = end;
    return 0;
}

int time_parse_past(const char *text, uint64_t now, bool day_end, uint64_t *at, struct error *error)
{
    struct span span;
    bool whole_day;
    int r = resolve(text, now, now, LOOKING_BACK, &span, &whole_day, error);

    if (r == 0)
        *at = whole_day && day_end ? span.to : span.from;
    return r;
}

struct time_text time_format(uint64_t at, uint64_t now)
{
    struct time_text out = {""};

    tzset();
    struct tm then = local(at);
    struct tm today = local(now);
    if (then.tm_year == today.tm_year && then.tm_yday == today.tm_yday)
        (void)strftime(out.text, sizeof(out.text), "%H:%M", &then);
    else
        (void)strftime(out.text, sizeof(out.text), "%Y-%m-%d %H:%M", &then);
    return out;
}
