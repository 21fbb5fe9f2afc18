#include "client/output/output.h"

#include "client/ipc/error.h"
#include "common/base/escape.h"
#include "proto/arena.h"

#include <errno.h>
#include <locale.h>
#include <pwd.h>
#include <search.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>
#include <wchar.h>

#define ELLIPSIS "..."

enum {
    DEFAULT_COLUMNS = 80
};

static struct arena scratch = {.room = SIZE_MAX};

void *must(void *memory)
{
    if (!memory) {
        (void)fputs("gpuvalet: out of memory\n", stderr);
        exit(EX_OSERR);
    }
    return memory;
}

/* Takes allocated text. */
static const char *to_scratch(char *text)
{
    const char *copy = must(arena_copy_text(&scratch, must(text)));

    free(text);
    return copy;
}

__attribute__((format(printf, 1, 0))) static const char *format_list(const char *format, va_list arguments)
{
    char *text;

    return to_scratch(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

const char *format(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    const char *text = format_list(format, arguments);
    va_end(arguments);
    return text;
}

void scratch_free(void)
{
    arena_free(&scratch);
}

const char *safe(const char *text)
{
    return text ? to_scratch(text_escaped(text)) : "";
}

const char *join(char *const *words, size_t count)
{
    const char *list = "";

    for (size_t i = 0; i < count; i++)
        list = format("%s%s%s", list, i > 0 ? "," : "", words[i]);
    return list;
}

void say(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    (void)fprintf(stderr, "gpuvalet: %s\n", safe(format_list(format, arguments)));
    va_end(arguments);
}

void usage_error(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    say("%s", format_list(format, arguments));
    va_end(arguments);
    exit(EX_USAGE);
}

int exit_status_of(int error)
{
    switch (-error) {
    case EINVAL:
        return EX_USAGE;
    case EBUSY:
        return EX_TEMPFAIL;
    case EACCES:
    case EPERM:
        return EX_NOPERM;
    case ENOTSUP:
        return EX_CONFIG;
    default:
        return EX_UNAVAILABLE;
    }
}

int report_failure(int error)
{
    say("%s", client_error());
    return exit_status_of(error);
}

int output_finish(int status)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    say("cannot write the output: %m");
    clearerr(stdout);
    return status == EX_OK ? EX_IOERR : status;
}

/* Text is UTF-8 whatever the locale, so widths come from a locale of our own. */
static size_t character_columns(uint32_t character)
{
    static locale_t utf8;

    if (character < 0x80)
        return 1;
    if (!utf8)
        utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);

    locale_t previous = uselocale(utf8);
    int columns = wcwidth((wchar_t)character);
    uselocale(previous);
    return columns < 0 ? 1 : (size_t)columns;
}

/* How many bytes fit in `*columns`, which becomes the number that they fill. */
static size_t fitting_bytes(const char *text, size_t *columns)
{
    size_t bytes = 0;
    size_t used = 0;

    while (text[bytes]) {
        uint32_t character;
        size_t length = text_decode(text + bytes, &character);
        size_t width = character_columns(character);

        if (used + width > *columns)
            break;
        used += width;
        bytes += length;
    }
    *columns = used;
    return bytes;
}

size_t text_columns(const char *text)
{
    size_t columns = SIZE_MAX;

    fitting_bytes(text, &columns);
    return columns;
}

const char *clip(const char *text, size_t columns)
{
    text = safe(text);
    if (text_columns(text) <= columns)
        return text;

    const char *mark = columns > strlen(ELLIPSIS) ? ELLIPSIS : "";
    columns -= strlen(mark);
    return format("%.*s%s", (int)fitting_bytes(text, &columns), text, mark);
}

const char *pad(const char *text, size_t columns)
{
    text = clip(text, columns);

    size_t spaces = columns - text_columns(text);
    char *padded = must(arena_alloc(&scratch, strlen(text) + spaces + 1));
    memset(stpcpy(padded, text), ' ', spaces);
    return padded;
}

static size_t line_bytes(const char *text, size_t columns)
{
    size_t bytes = fitting_bytes(text, &columns);
    uint32_t character;

    if (!text[bytes])
        return bytes;
    for (size_t space = bytes; space > 0; space--)
        if (text[space] == ' ')
            return space;
    return bytes > 0 ? bytes : text_decode(text, &character);
}

void print_wrapped(FILE *stream, const char *text, size_t used, size_t indent, size_t width)
{
    text = safe(text);
    do {
        size_t start = used > indent ? used : indent;
        size_t bytes = *text ? line_bytes(text, width > start ? width - start : 1) : 0;

        (void)fprintf(stream, "%*s%.*s\n", (int)(start - used), "", (int)bytes, text);
        text += bytes;
        text += strspn(text, " ");
        used = 0;
    } while (*text);
}

struct cached_user {
    uint32_t uid;
    char *name; /* NULL for a uid that has none */
};

static int by_uid(const void *first, const void *second)
{
    const struct cached_user *left = first;
    const struct cached_user *right = second;

    return (left->uid > right->uid) - (left->uid < right->uid);
}

/* Cached, because a directory service can be slow. */
const char *look_up_user(uint32_t uid)
{
    static void *users;
    struct cached_user **found = tfind(&(struct cached_user){.uid = uid}, &users, by_uid);

    if (found)
        return (*found)->name;

    const struct passwd *entry = getpwuid(uid);
    struct cached_user *user = must(malloc(sizeof(*user)));
    *user = (struct cached_user){uid, entry ? must(strdup(entry->pw_name)) : NULL};
    must(tsearch(user, &users, by_uid));
    return user->name;
}

const char *user_name(bool has_uid, uint32_t uid, const char *name)
{
    if (name)
        return format("%s", name);
    return has_uid ? format("uid %u", uid) : "unknown";
}

const char *clock_time(uint64_t at_ms)
{
    time_t at = (time_t)(at_ms / 1000);
    time_t now = time(NULL);
    struct tm then;
    struct tm today;

    if (!localtime_r(&at, &then) || !localtime_r(&now, &today))
        return "never";

    if (then.tm_year == today.tm_year && then.tm_yday == today.tm_yday)
        return format("%02d:%02d", then.tm_hour, then.tm_min);
    return format("%d-%02d-%02d %02d:%02d", then.tm_year + 1900, then.tm_mon + 1, then.tm_mday, then.tm_hour,
                  then.tm_min);
}

size_t output_columns(void)
{
    struct winsize size;

    return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : DEFAULT_COLUMNS;
}

bool output_has_colour(void)
{
    const char *refusal = getenv("NO_COLOR");
    const char *terminal = getenv("TERM");

    return !(refusal && *refusal) && terminal && strcmp(terminal, "dumb") != 0 && isatty(STDOUT_FILENO);
}

const char *paint(enum colour colour, const char *text)
{
    static const int codes[] = {[COLOUR_BOLD] = 1,    [COLOUR_DIM] = 2,   [COLOUR_RED] = 31,     [COLOUR_GREEN] = 32,
                                [COLOUR_YELLOW] = 33, [COLOUR_BLUE] = 34, [COLOUR_MAGENTA] = 35, [COLOUR_CYAN] = 36};

    if (colour == COLOUR_PLAIN || !output_has_colour())
        return safe(text);
    return format("\033[%dm%s\033[0m", codes[colour], safe(text));
}
