/* A command's words as one line, quoted so that a shell would read the same words from it. It is for people to read:
 * a long one is cut, and then ends in "...". */
#pragma once

#include <stddef.h>

enum {
    COMMAND_LINE_MAX = 1000 /* bytes */
};

struct command_line {
    char text[COMMAND_LINE_MAX + 1];
};

/* The words end with NULL. */
struct command_line command_line_of(char *const *words);

/* The line in at most `length` bytes. It is cut between characters. */
struct command_line command_line_cut(const char *line, size_t length);
