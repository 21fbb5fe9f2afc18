/* The lines of a configuration file, rid of what editors add: byte order marks, line ends, indentation, comments. */
#pragma once

#include "common/base/error.h"

struct config_lines {
    char *text; /* the caller frees it, also after a failure */
    size_t size;
    size_t position;
    unsigned number; /* of the line given last */
};

int config_lines_open(struct config_lines *lines, const char *path, struct error *error);

/* Gives the next line that says something, or NULL at the end. */
int config_lines_next(struct config_lines *lines, char **line, struct error *error);

char *config_trim(char *text);
