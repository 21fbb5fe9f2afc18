#include "common/base/quantity.h"

#include <errno.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

/* The library runs in its caller's locale, so nothing here uses <ctype.h> or strtod. */
#define BLANKS " \t"
#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

#define SECOND UINT64_C(1000)
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)

enum {
    FRACTION_DIGITS_MAX = 6 /* times the largest unit, this still fits 64 bits */
};

struct unit {
    uint64_t worth;
    const char *names; /* lower case, with spaces between */
};

static const struct unit time_units[] = {
    {7 * DAY, "w wk week weeks"},
    {DAY, "d day days"},
    {HOUR, "h hr hrs hour hours"},
    {MINUTE, "m min mins minute minutes"},
    {SECOND, "s sec secs second seconds"},
    {1, "ms msec millisecond milliseconds"},
    {0, NULL},
};

/* Memory is sold in powers of two, whichever way it is spelled. */
static const struct unit size_units[] = {
    {UINT64_C(1) << 40, "t tb ti tib"},
    {UINT64_C(1) << 30, "g gb gi gib"},
    {UINT64_C(1) << 20, "m mb mi mib"},
    {UINT64_C(1) << 10, "k kb ki kib"},
    {1, "b byte bytes"},
    {0, NULL},
};

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, BLANKS);
}

static bool is_among(const char *word, size_t length, const char *names)
{
    for (; *names; names = skip_blanks(names + strcspn(names, " "))) {
        size_t same = 0;

        while (same < length && (word[same] | 0x20) == names[same])
            same++;
        if (same == length && length == strcspn(names, " "))
            return true;
    }
    return false;
}

static bool is_zero(const char *text)
{
    return *text == '0' && !*skip_blanks(text + 1);
}

static int read_digits(const char *text, size_t count, uint64_t *number)
{
    *number = 0;
    for (size_t i = 0; i < count; i++)
        if (__builtin_mul_overflow(*number, 10, number) || __builtin_add_overflow(*number, text[i] - '0', number))
            return -ERANGE;
    return 0;
}

/* Rounds up, so that a small amount never turns into 0, which often has a meaning of its own. */
static uint64_t fraction_worth(const char *digits, size_t count, uint64_t worth)
{
    uint64_t numerator = 0;
    uint64_t denominator = 1;

    for (size_t i = 0; i < count; i++) {
        numerator = numerator * 10 + (uint64_t)(digits[i] - '0');
        denominator *= 10;
    }
    return (numerator * worth + denominator - 1) / denominator;
}

/* Reads a number and its unit, which must be `*unit` or a smaller unit, and moves both cursors past them. */
static int read_term(const char **text, const struct unit **unit, uint64_t *amount)
{
    size_t whole_count = strspn(*text, DIGITS);
    bool has_point = (*text)[whole_count] == '.';
    const char *fraction = *text + whole_count + has_point;
    size_t fraction_count = strspn(fraction, DIGITS);
    const char *name = skip_blanks(fraction + fraction_count);
    size_t name_length = strspn(name, LETTERS);

    if (!(has_point ? fraction_count : whole_count) || fraction_count > FRACTION_DIGITS_MAX)
        return -EINVAL;
    while ((*unit)->names && !is_among(name, name_length, (*unit)->names))
        (*unit)++;
    if (!(*unit)->names)
        return -EINVAL;
    uint64_t worth = (*unit)++->worth;
    if (read_digits(*text, whole_count, amount) < 0 || __builtin_mul_overflow(*amount, worth, amount) ||
        __builtin_add_overflow(*amount, fraction_worth(fraction, fraction_count, worth), amount))
        return -ERANGE;
    *text = skip_blanks(name + name_length);
    return 0;
}

int duration_parse(const char *text, uint64_t *milliseconds)
{
    const struct unit *unit = time_units;
    uint64_t total = 0;

    text = skip_blanks(text);
    size_t length = strspn(text, LETTERS);
    if (is_among(text, length, "forever infinity never unlimited") && !*skip_blanks(text + length)) {
        *milliseconds = DURATION_FOREVER;
        return 0;
    }
    if (is_zero(text)) {
        *milliseconds = 0;
        return 0;
    }
    do {
        uint64_t amount;
        int result = read_term(&text, &unit, &amount);

        if (result < 0)
            return result;
        if (amount > DURATION_MAX - total)
            return -ERANGE;
        total += amount;
    } while (*text);
    *milliseconds = total;
    return 0;
}

int size_parse(const char *text, uint64_t *bytes)
{
    const struct unit *unit = size_units;
    uint64_t amount;

    text = skip_blanks(text);
    if (is_zero(text)) {
        *bytes = 0;
        return 0;
    }
    int result = read_term(&text, &unit, &amount);
    if (result < 0)
        return result;
    if (*text)
        return -EINVAL;
    *bytes = amount;
    return 0;
}

static uint64_t divide_rounded(uint64_t amount, uint64_t by)
{
    return amount / by + (amount % by >= (by + 1) / 2);
}

static struct quantity_text quantity_text(uint64_t first, const char *first_unit, uint64_t second,
                                          const char *second_unit)
{
    struct quantity_text out;
    int length = snprintf(out.text, sizeof(out.text), "%" PRIu64 "%s", first, first_unit);

    if (second && length > 0 && (size_t)length < sizeof(out.text))
        (void)snprintf(out.text + length, sizeof(out.text) - (size_t)length, "%" PRIu64 "%s", second, second_unit);
    return out;
}

struct quantity_text duration_format(uint64_t milliseconds)
{
    uint64_t seconds = divide_rounded(milliseconds, SECOND);
    uint64_t minutes = divide_rounded(milliseconds, MINUTE);
    uint64_t hours = divide_rounded(milliseconds, HOUR);

    if (milliseconds == DURATION_FOREVER)
        return (struct quantity_text){"forever"};
    if (milliseconds > 0 && milliseconds < SECOND)
        return quantity_text(milliseconds, "ms", 0, "");
    if (seconds < 60)
        return quantity_text(seconds, "s", 0, "");
    if (seconds < 600)
        return quantity_text(seconds / 60, "m", seconds % 60, "s");
    if (minutes < 60)
        return quantity_text(minutes, "m", 0, "");
    if (minutes < DAY / MINUTE)
        return quantity_text(minutes / 60, "h", minutes % 60, "m");
    return quantity_text(hours / 24, "d", hours % 24, "h");
}

struct quantity_text size_format(uint64_t bytes)
{
    static const char *const names[] = {"B", "K", "M", "G", "T"};
    uint64_t worth = 1;
    size_t index = 0;

    for (; index < 4 && divide_rounded(bytes, worth) >= 1024; index++)
        worth *= 1024;
    uint64_t tenths = bytes < 10 * worth ? divide_rounded(bytes * 10, worth) : 0;
    if (tenths % 10)
        return quantity_text(tenths / 10, ".", tenths % 10, names[index]);
    return quantity_text(divide_rounded(bytes, worth), names[index], 0, "");
}

uint64_t size_nominal(uint64_t bytes)
{
    uint64_t shown;

    return size_parse(size_format(bytes).text, &shown) == 0 && shown > bytes ? shown : bytes;
}
