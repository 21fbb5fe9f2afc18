/* What the commands and hooks print: messages, exit statuses, and text that is safe and fits the terminal. A "scratch"
 * string needs no free() of its own; a "safe" one has its control characters spelled out. For one thread only. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sysexits.h>

/* "gpuvalet: ..." on standard error, with controls spelled out. */
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void usage_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The exit status for a negative errno from client code. The second also prints client_error(). */
int exit_status_of(int error);
int report_failure(int error);

/* Flushes standard output; returns `status`, or EX_IOERR where the output was lost. */
int output_finish(int status);

/* Returns `memory`, or exits for want of it. */
void *must(void *memory) __attribute__((returns_nonnull));

/* These give scratch strings, which last until scratch_free(). A command that prints again and again calls that. */
const char *format(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));
const char *join(char *const *words, size_t count);                  /* with commas */
const char *safe(const char *text);                                  /* controls spelled out; "" for NULL */
const char *clip(const char *text, size_t columns);                  /* safe, and cut with "..." */
const char *pad(const char *text, size_t columns);                   /* clipped, then filled with spaces */
const char *user_name(bool has_uid, uint32_t uid, const char *name); /* not yet safe */
const char *look_up_user(uint32_t uid);                              /* through NSS, which can be slow; NULL for none */
const char *clock_time(uint64_t at_ms);                              /* "14:05", with the date unless that is today */
void scratch_free(void);

/* The width of safe text. */
size_t text_columns(const char *text);

/* Prints text safely, broken at spaces, and ends the line. `used` columns of it are already taken. */
void print_wrapped(FILE *stream, const char *text, size_t used, size_t indent, size_t width);

/* Of standard output: the terminal's, else 80. */
size_t output_columns(void);

enum colour {
    COLOUR_PLAIN,
    COLOUR_BOLD,
    COLOUR_DIM,
    COLOUR_RED,
    COLOUR_GREEN,
    COLOUR_YELLOW,
    COLOUR_BLUE,
    COLOUR_MAGENTA,
    COLOUR_CYAN
};

/* Only on a terminal, and not with NO_COLOR or TERM=dumb. */
bool output_has_colour(void);

/* Safe text for standard output, as a scratch string. */
const char *paint(enum colour colour, const char *text);
